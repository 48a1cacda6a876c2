import subprocess
import sys

from scorer.text.nltk_modules import nltk_module

STEM_AND_SPLIT_IN_THREADS = """
import sys
from concurrent.futures import ThreadPoolExecutor
from scorer.text.nltk_modules import nltk_module

def use(_):
    stemmer = nltk_module("nltk.stem.porter").PorterStemmer()
    punkt = nltk_module("nltk.tokenize.punkt").PunktSentenceTokenizer("Dogs ran. Cats sat.")
    return stemmer.stem("running"), punkt.tokenize("It rained. We left.")

with ThreadPoolExecutor(4) as pool:
    assert list(pool.map(use, range(4))) == [("run", ["It rained.", "We left."])] * 4
print(*{name.partition(".")[0] for name in sys.modules})
"""


def test_stemming_and_splitting_import_no_package_of_nltk_and_nothing_heavy():
    output = subprocess.check_output([sys.executable, "-c", STEM_AND_SPLIT_IN_THREADS], text=True)
    imported = set(output.split())
    assert "scorer" in imported
    assert not imported & {"nltk", "pandas", "scipy", "sklearn"}


def test_a_copy_stems_as_nltk_does_and_leaves_an_imported_nltk_alone(data):
    import nltk.stem.porter

    def modules():
        return {name: module for name, module in sys.modules.items() if name.startswith("nltk")}

    before = modules()
    nltk_module.cache_clear()
    copy = nltk_module("nltk.stem.porter")
    assert modules() == before
    assert nltk.stem.porter is before["nltk.stem.porter"] is not copy

    words = (data.root / "README.md").read_text(encoding="utf-8").split()
    stems = list(map(copy.PorterStemmer().stem, words))
    assert stems == list(map(nltk.PorterStemmer().stem, words))
