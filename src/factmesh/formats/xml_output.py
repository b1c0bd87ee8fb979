"""Mending the XML that Oxigraph writes, which has every character of a literal as it is."""

import re

from factmesh.errors import NotAcceptable

_FORBIDDEN = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]|\xef\xbf[\xbe\xbf]")
_UNNAMED_ELEMENT = re.compile(rb'<oxprefix: [^>]*?xmlns:oxprefix="([^"]{0,200})')


def well_formed(xml: bytes) -> bytes:
    """The document with its carriage returns escaped, as a parser would read them as line feeds."""
    if found := _FORBIDDEN.search(xml):
        what = f"the character U+{ord(found[0].decode()):04X}"
    elif found := _UNNAMED_ELEMENT.search(xml):
        what = f"<{found[1].decode(errors='replace')}>, which does not end in an XML name"
    else:
        return xml.replace(b"\r", b"&#13;")
    raise NotAcceptable(f"XML cannot hold {what}. Ask for another format.")
