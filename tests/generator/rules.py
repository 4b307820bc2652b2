"""Forcing the planner's rules on for small data, and counting how often each fires."""

import contextlib
import functools
import importlib
import inspect
import pkgutil
import re
import sys
from collections import Counter
from dataclasses import replace
from unittest import mock

import millpond.plan.shortcuts
import millpond.plan.split
from millpond.engine.stages import pieces
from millpond.plan.shortcuts import rules as shortcuts
from millpond.plan.sources.base import Source

_GIVES_PLANS = re.compile(r"\.(Op|Join|Window|Scan|RangePiece)\b")


@contextlib.contextmanager
def every_shortcut(first=None):
    """Take shortcuts however small the data is, and the named one before its rivals. Yields the names of those taken."""
    taken, inflated = [], functools.lru_cache(64)(lambda goal: replace(goal, scale=1e9))

    def eager(rule):
        applies, rewritten = rule.applies, rule.rewritten

        async def noted(*arguments):
            new = await rewritten(*arguments)
            taken.extend([_name(rule)] if new else [])
            return new

        return mock.patch.multiple(rule, applies=lambda op, goal: applies(op, inflated(goal)), rewritten=noted)

    async def all_pay(_planner, _op, _goal, rules):
        return sorted(rules, key=lambda rule: _name(rule) != first)

    with contextlib.ExitStack() as patches:
        patches.enter_context(mock.patch.object(shortcuts, "paying", all_pay))
        for rule in shortcuts.RULES:
            patches.enter_context(eager(rule))
        yield taken


def _name(rule):
    return rule.__name__.rpartition(".")[2]


@contextlib.contextmanager
def counting():
    """Yields how often each rule has fired and each source has been read, zero included.

    They are found, not listed, so a new one is counted too. A rule is any function of the planner's two packages of
    rules that returns plans. It fires when it returns something other than what it was given.
    """
    fired = Counter()

    def counted(name, function):
        def note(result, arguments):
            fired[name] += bool(result) and not any(result is argument for argument in arguments)
            return result

        def call(*arguments, **options):
            return note(function(*arguments, **options), arguments)

        async def awaited(*arguments, **options):
            return note(await function(*arguments, **options), arguments)

        fired[name] = 0
        return functools.wraps(function)(awaited if inspect.iscoroutinefunction(function) else call)

    wrapped = {function: counted(name, function) for name, function in _rules()}
    with contextlib.ExitStack() as patches:
        for module in [module for name, module in sys.modules.items() if name.startswith("millpond.")]:
            for name, value in list(vars(module).items()):
                if inspect.isfunction(value) and value in wrapped:
                    patches.enter_context(mock.patch.object(module, name, wrapped[value]))
        rules = [replace(rule, split=wrapped[rule.split]) for rule in pieces.RULES]
        patches.enter_context(mock.patch.object(pieces, "RULES", rules))
        for source in _subclasses(Source):
            if "select" in vars(source) and source.__name__ != "Placeholder":  # that stands for a frame's table
                patches.enter_context(mock.patch.object(source, "select", counted(f"source {source.__name__}", source.select)))  # fmt: skip
        yield fired


def _rules():
    for package in (millpond.plan.split, millpond.plan.shortcuts):
        for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            module = importlib.import_module(found.name)
            for name, function in inspect.getmembers(module, inspect.isfunction):
                returns = str(function.__annotations__.get("return"))
                if function.__module__ == module.__name__ and _GIVES_PLANS.search(returns):
                    yield f"{found.name.removeprefix(package.__name__)[1:]}.{name}", function


def _subclasses(base):
    return [found for child in base.__subclasses__() for found in (child, *_subclasses(child))]
