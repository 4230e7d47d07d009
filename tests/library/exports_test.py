"""The shared library exports nothing that include/tutti/ does not declare, and all the calls that it does."""

import os
import re
import subprocess
import unittest
from pathlib import Path

HEADERS = "".join(path.read_text() for path in (Path(__file__).parents[2] / "include/tutti").rglob("*.hpp"))
PUBLIC = re.sub(r"//.*|^ private:\n(.*\n)*?};", "", HEADERS, flags=re.MULTILINE)
LISTING = [os.environ["NM"], "--dynamic", "--demangle", "--defined-only", os.environ["LIBRARY"]]
SYMBOLS = [line.split(maxsplit=2)[2] for line in subprocess.check_output(LISTING, text=True).splitlines()]


class Exports(unittest.TestCase):
    def test_each_is_made_of_public_names(self):
        public_words = set(re.findall(r"\w+", PUBLIC)) - {"PlanLayout"}
        for symbol in SYMBOLS:
            self.assertRegex(symbol, r"^(typeinfo (name )?for )?tutti::")
            words = re.findall(r"\w+", " ".join(re.findall(r"tutti::([\w:~]+)", symbol)))
            self.assertLessEqual(set(words), public_words, symbol)

    def test_each_declared_call_is_among_them(self):
        plain = re.sub(r"function<.*?>", "function", PUBLIC)
        declared = re.findall(r"^(?: {2})?(?! |virtual)[^={}\n]*?(~?\w+)\(.*\)(?: const)?;", plain, re.MULTILINE)
        self.assertLessEqual({"plan", "name_pattern", "as_count", "start", "~Reducer"}, set(declared))
        for name in declared:
            self.assertTrue(any(re.search(rf"::{name}[\[(]", symbol) for symbol in SYMBOLS), name)


if __name__ == "__main__":
    unittest.main()
