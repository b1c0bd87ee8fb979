"""The NDN producer, its authority and its reader. See docs/ndn.md."""
