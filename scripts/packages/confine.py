"""Runs a command under a container's seccomp profile, without a container.

Usage: confine.py PROFILE COMMAND...

It reads as much of the format as packaging/seccomp.json and no-io-uring.json use.
"""

import ctypes
import json
import os
import sys
from typing import Any

ALLOW = 0x7FFF0000
ERRNO = 0x00050000
MASKED_EQUAL = 7


class Comparison(ctypes.Structure):
    _fields_ = (
        ("index", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("mask", ctypes.c_uint64),
        ("value", ctypes.c_uint64),
    )


def comparison(argument: dict[str, Any]) -> Comparison:
    assert argument["op"] == "SCMP_CMP_MASKED_EQ"
    return Comparison(argument["index"], MASKED_EQUAL, argument["value"], argument["valueTwo"])


def action(name: str, errno: int | None) -> int:
    return {"SCMP_ACT_ALLOW": ALLOW, "SCMP_ACT_ERRNO": ERRNO | (errno or 0)}[name]


def confine(profile: dict[str, Any]) -> None:
    seccomp = ctypes.CDLL("libseccomp.so.2")
    seccomp.seccomp_init.restype = ctypes.c_void_p
    default = action(profile["defaultAction"], profile.get("defaultErrnoRet"))
    context = ctypes.c_void_p(seccomp.seccomp_init(default))
    for rule in profile["syscalls"]:
        taken = action(rule["action"], rule.get("errnoRet"))
        arguments = [comparison(argument) for argument in rule.get("args", [])]
        array = (Comparison * len(arguments))(*arguments)
        for name in rule["names"]:
            number = seccomp.seccomp_syscall_resolve_name(name.encode())
            if seccomp.seccomp_rule_add_array(context, taken, number, len(array), array):
                sys.exit(f"confine: libseccomp refuses the rule for {name}")
    if seccomp.seccomp_load(context):
        sys.exit("confine: the kernel refuses the profile")


if __name__ == "__main__":
    with open(sys.argv[1]) as file:
        confine(json.load(file))
    os.execvp(sys.argv[2], sys.argv[2:])
