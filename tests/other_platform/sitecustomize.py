"""With this folder on PYTHONPATH, every process sees a system that lacks what macOS lacks.

psutil goes on reading /proc, as on macOS it has other means, but it gives only the figures that it has there.
"""

import builtins
import collections
import ctypes
import io
import os
import resource
import shutil
import subprocess  # noqa: F401
import sys
import sysconfig

import psutil

sysconfig.get_config_vars()
for name in (
    "memfd_create",
    "sched_getaffinity",
    "sched_setaffinity",
    "posix_fadvise",
    "posix_fallocate",
    "fdatasync",
    "pidfd_open",
    "eventfd",
    "O_TMPFILE",
    "O_PATH",
):
    vars(os).pop(name, None)
del resource.prlimit, psutil.Process.cpu_affinity
shutil._USE_CP_SENDFILE = False


def hiding(function):
    def call(path=".", *arguments, **options):
        is_hidden = isinstance(path, str | os.PathLike) and f"{path}/".startswith(("/proc/", "/sys/", "/dev/shm/"))
        if is_hidden and not sys._getframe(1).f_globals["__name__"].startswith("psutil"):
            raise FileNotFoundError(2, "No such file or directory", str(path))
        return function(path, *arguments, **options)

    return call


builtins.open = io.open = hiding(io.open)
for name in ("open", "stat", "lstat", "listdir", "scandir", "readlink"):
    setattr(os, name, hiding(getattr(os, name)))


def symbol(library, name, find=ctypes.CDLL.__getattr__):
    if name in ("malloc_trim", "prctl"):
        raise AttributeError(name)
    return find(library, name)


def memory_info(process, read=psutil.Process.memory_info):
    # A shared library's pages count in full there.
    return Memory(*read(process)[:2], 0, 0)


Memory = collections.namedtuple("Memory", "rss vms pfaults pageins")
memory_info.cache_activate = memory_info.cache_deactivate = lambda _: None
ctypes.CDLL.__getattr__, psutil.Process.memory_info = symbol, memory_info
sys.platform = "darwin"
