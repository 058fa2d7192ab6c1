"""Makes an email's plain text part from its HTML. No I/O."""

from html_text import etree_to_text
from lxml import etree

_LINK_SCHEMES = ("http://", "https://")


def plain_text_of(html: str) -> str:
    """Return what a reader of the HTML sees, with each link's address after its words."""
    parser = etree.HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True)
    if (tree := etree.fromstring(html.encode(), parser)) is None:
        return ""
    etree.strip_elements(tree, "head", "script", "style", with_tail=False)
    for image in tree.iter("img"):
        _append(image, image.get("alt", ""))
    for link in tree.iter("a"):
        address = link.get("href", "").strip()
        if address.lower().startswith(_LINK_SCHEMES) and address != (link.text or "").strip():
            _append(link, f"<{address}>")
    return str(etree_to_text(tree))


def _append(element: etree._Element, text: str) -> None:
    if text.isprintable():  # lxml refuses control characters.
        etree.SubElement(element, "span").text = text
