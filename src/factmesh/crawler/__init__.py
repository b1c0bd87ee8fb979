"""The crawler: it follows a chain of custody, grades and checks what it finds, and stores it.

Workers import `reading`, `checking` and `merging`, so nothing that is slow to import is exported.
See docs/crawling.md.
"""
