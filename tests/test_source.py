import shutil

from mdajax import source


def test_only_edits_that_can_change_a_result_change_the_digest(tmp_path, monkeypatch):
    def digest_after(name, old, new):
        text = (package / name).read_text()
        assert old in text
        (package / name).write_text(text.replace(old, new))
        return source.source_digest()

    package, before = shutil.copytree(source._PACKAGE, tmp_path / "mdajax"), source.source_digest()
    monkeypatch.setattr(source, "_PACKAGE", package)
    assert digest_after("losses.py", "Each head's", "Every head's") == before
    assert digest_after("losses.py", "import chex", "# A note.\nimport chex") == before
    assert digest_after("reporting/progress.py", "images/s", "a second") == before
    edited = digest_after("losses.py", "(1 - beta", "(2 - beta")
    monkeypatch.setattr(source, "_AT_START", source._read())  # As after a restart.
    assert len({before, edited, source.source_digest()}) == 3
