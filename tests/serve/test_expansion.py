"""How the filters that clients make grow."""
import pytest

from support.command import hashes, info

pytestmark = pytest.mark.threaded


@pytest.mark.parametrize("words", [
    "BF.RESERVE k 0.0001 1000 EXPANSION 4", "BF.INSERT k CAPACITY 1000 EXPANSION 4 ITEMS x"])
def test_expansion_sets_the_next_layer(serve, seen, folder, words):
    served = serve(folder)
    served.call(*words.split())
    served.bf.madd("k", *hashes(2000))
    figures = served.bf.info("k")
    assert (figures.expansionRate, figures.filterNum) == (4, 2)
    first, second = info(seen, folder / "k.seen")["layers"]
    assert second["capacity"] == 4 * first["capacity"]
    assert served.stop().count(f"k has grown to 2 layers, {figures.size} bytes") == 1


def test_without_it_the_steps_are_small(serve, seen, folder):
    served = serve(folder, "-q")
    served.call("BF.RESERVE", "k", 0.0001, 1000)
    served.bf.madd("k", *hashes(1300))
    assert served.bf.info("k").expansionRate == 2
    assert info(seen, folder / "k.seen")["layers"][1]["capacity"] < 1000
    assert "grown" not in served.stop()


def test_nonscaling_outweighs_it_in_an_insert(serve, seen, folder):
    serve(folder).call(*"BF.INSERT k CAPACITY 10 NONSCALING EXPANSION 4 ITEMS x".split())
    assert not info(seen, folder / "k.seen")["grows"]
