"""A domain's message model, stored part by part."""

import sqlite3


def set_parts(db: sqlite3.Connection, domain: str, parts: dict[str, bytes]) -> None:
    db.executemany(
        "INSERT OR REPLACE INTO models VALUES (?, ?, ?)",
        [(domain, part, document) for part, document in parts.items()],
    )


def parts_of(db: sqlite3.Connection, domain: str) -> dict[str, bytes]:
    return dict(db.execute("SELECT part, document FROM models WHERE domain = ?", (domain,)))
