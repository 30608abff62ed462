"""Copy the real code into docs/tour.md: ``python docs/quote_source.py``.

The page holds the code itself, so that it can be read in a clone too. A test keeps it current.
"""

import inspect
import pkgutil
import re
import textwrap
from pathlib import Path

PAGE = Path(__file__).parent / "tour.md"
QUOTE = re.compile(r"^(<!-- source: (\S+) -->\n```py\n).*?^```$", re.MULTILINE | re.DOTALL)


def with_current_code(text: str) -> str:
    def quote(match: re.Match[str]) -> str:
        return match[1] + textwrap.dedent(inspect.getsource(pkgutil.resolve_name(match[2]))) + "```"

    return QUOTE.sub(quote, text)


if __name__ == "__main__":
    PAGE.write_text(with_current_code(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
