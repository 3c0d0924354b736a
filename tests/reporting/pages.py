"""Extracts the contents of a report's HTML."""

import base64
import html
import re


def extract_text(page):
    return " ".join(html.unescape(re.sub(r"(?s)<style>.*?</style>|<[^>]*>", "", page)).split())


def extract_images(page, subtype):
    """Return the bytes of each embedded image whose media subtype starts with `subtype`."""
    return [base64.b64decode(content) for content in re.findall(rf'"data:image/{subtype}[^;]*;base64,([^"]*)"', page)]
