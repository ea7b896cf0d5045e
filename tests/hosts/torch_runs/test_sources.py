"""The sources that ship for `python -m oldflame.torch build`, which only `make adapters` runs."""

import re

from tools import layout

SOURCE = layout.LIBRARIES / "source"


def test_every_header_that_the_adapter_includes_is_shipped():
    unread = list((SOURCE / "torch").rglob("*.cpp"))
    seen = set()
    while unread:
        file = unread.pop()
        for name in re.findall(r'^#include "(.+)"', file.read_text(), re.MULTILINE):
            found = [path for path in (file.parent / name, SOURCE / name) if path.exists()]
            assert found, f"{file.name} needs {name}: add its folder in python/CMakeLists.txt"
            if found[0].resolve() not in seen:
                seen.add(found[0].resolve())
                unread.append(found[0])
    assert (SOURCE / "runtime" / "settings.hpp").resolve() in seen
