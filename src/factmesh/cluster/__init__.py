"""One site on several machines, on NATS JetStream. See docs/cluster.md.

Every transaction goes through one stream, so all members have the same log, and all code above the
log is that of a single machine. Leases only keep two members from doing the same work: no result
depends on them.
"""
