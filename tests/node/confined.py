"""Runs a command under the seccomp rules of SystemCallFilter= and MemoryDenyWriteExecute=.

python confined.py CALL,CALL,... COMMAND...
"""

import ctypes
import errno
import mmap
import os
import sys

ALLOW, DENY, MASKED_EQUAL = 0x7FFF0000, 0x00050000 | errno.EPERM, 7

seccomp = ctypes.CDLL("libseccomp.so.2")
seccomp.seccomp_init.restype = ctypes.c_void_p


class Comparison(ctypes.Structure):
    _fields_ = (
        ("argument", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("mask", ctypes.c_uint64),
        ("value", ctypes.c_uint64),
    )


def load(default, action, rules):
    context = ctypes.c_void_p(seccomp.seccomp_init(default))
    for name, protection in rules:
        if (number := seccomp.seccomp_syscall_resolve_name(name.encode())) >= 0:
            third = ctypes.byref(Comparison(2, MASKED_EQUAL, protection, protection))
            assert not seccomp.seccomp_rule_add_array(
                context, action, number, bool(protection), third
            )
    assert not seccomp.seccomp_load(context)


if __name__ == "__main__":
    calls, *command = sys.argv[1:]
    executable = [(name, mmap.PROT_EXEC) for name in ("mprotect", "pkey_mprotect")]
    load(ALLOW, DENY, [("mmap", mmap.PROT_EXEC | mmap.PROT_WRITE), *executable])
    load(DENY, ALLOW, [(name, 0) for name in calls.split(",")])
    os.execv(command[0], command)
