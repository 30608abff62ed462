"""What models are made of. Start with ``link``, and then ``chains``.

The other files do the longer jobs for Link's methods. They cannot import Link, which imports them.
"""

from minichain.link.chains import Chain, ChainList
from minichain.link.link import Link

__all__ = ["Chain", "ChainList", "Link"]
