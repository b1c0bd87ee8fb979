"""What the site keeps on disk to page, search and correct a long table without reading it again.

`cells` has the rows column by column, `key_order` a version's rows in order, and `record_tree` its
Merkle tree. All are `files` that workers make from the log, and that a purge removes. The log alone
says which rows a version has, and which are hidden.
"""
