from guard_proxy.server.watch import FileWatch


def test_a_change_is_reported_once_and_only_when_the_writing_has_stopped(tmp_path):
    file = tmp_path / "policy.yaml"
    file.write_text("version: 1\nrules: []")
    watch = FileWatch([file])
    assert not watch.changed()
    file.write_text("version: 1\n")
    assert not watch.changed()
    file.write_text("version: 1\nmode: shadow")
    assert [watch.changed() for _ in range(3)] == [False, True, False]


def test_a_save_during_loading_is_not_missed(tmp_path):
    file, named = tmp_path / "policy.yaml", tmp_path / "words.txt"
    file.write_text("a")
    watch = FileWatch([file])
    file.write_text("ab")
    watch.follow([file, named])
    assert watch.moved_on
    assert [watch.changed(), watch.changed()] == [False, True]
    named.write_text("new")
    assert [watch.changed(), watch.changed()] == [False, True]
