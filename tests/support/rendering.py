"""Reads Markdown with GitHub's parser."""

import re
from html.parser import HTMLParser

import cmarkgfm

_OUR_TAGS = {"p", "strong", "hr", "table", "thead", "tbody", "tr", "th", "td", "code", "pre", "h3"}
_OUR_TAGS |= {"details", "summary", "ul", "li", "sub", "blockquote", "a"}


class Page(HTMLParser):
    def __init__(self, markdown):
        super().__init__()
        self.live_text, self.tags, self.links, self._depth = "", [], [], 0
        options = cmarkgfm.cmark.Options.CMARK_OPT_UNSAFE
        self.feed(cmarkgfm.github_flavored_markdown_to_html(markdown, options=options))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for name, value in attrs if name == "href"]
        self._depth += tag == "code"

    def handle_endtag(self, tag):
        self._depth -= tag == "code"

    def handle_data(self, data):
        self.live_text += "" if self._depth else data


def assert_inert(markdown):
    """Assert that nothing of `samples.HOSTILE` has become markup, a mention or a link."""
    page = Page(markdown)
    assert set(page.tags) <= _OUR_TAGS
    assert not re.search(r"@everyone|#[13]\b|GH-2|example\.com|injected|onerror|bold", page.live_text)
    assert not [link for link in page.links if "example.com" in link]
