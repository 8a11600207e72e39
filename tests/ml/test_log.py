"""Messages reach standard output by default, and follow the `cupola.ml` logger's settings."""

import logging
from logging.handlers import BufferingHandler

from cupola.ml import log


def test_messages_are_written_to_the_current_stdout_as_they_are(capsys):
    log.info("100% of %s", "two\nlines")
    log.warning("a leak")
    assert capsys.readouterr() == ("100% of %s\ntwo\nlines\na leak\n", "")


def test_the_loggers_level_keeps_only_warnings(capsys, caplog):
    with caplog.at_level(logging.WARNING, "cupola.ml"):
        log.info("progress")
        log.warning("a leak")
    assert capsys.readouterr().out == "a leak\n"


def test_a_users_handler_replaces_stdout(capsys, monkeypatch):
    handler = BufferingHandler(capacity=10)
    monkeypatch.setattr(logging.getLogger("cupola.ml"), "handlers", [handler])
    log.info("progress")
    assert [record.getMessage() for record in handler.buffer] == ["progress"]
    assert capsys.readouterr().out == ""


def test_the_level_of_the_packages_logger_silences_messages(capsys, monkeypatch):
    monkeypatch.setattr(logging.getLogger("cupola"), "level", logging.WARNING)
    log.info("quiet")
    log.warning("loud")
    assert capsys.readouterr().out == "loud\n"
