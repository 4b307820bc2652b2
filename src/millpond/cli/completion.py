"""`millpond completion`: a script that makes a shell complete commands, options and paths."""

import argparse

import shtab

_PATHS = {"FILE": shtab.FILE, "PATH": shtab.FILE, "DIR": shtab.DIRECTORY}


def run(parser: argparse.ArgumentParser, shell: str) -> None:
    commands = next(action for action in parser._actions if isinstance(action, argparse._SubParsersAction))
    for action in (action for command in commands.choices.values() for action in command._actions):
        if action.metavar in _PATHS:
            vars(action)["complete"] = _PATHS[action.metavar]
    print(shtab.complete(parser, shell))
