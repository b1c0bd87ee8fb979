"""The crawler: it follows a chain of custody, grades what it finds and checks it."""
