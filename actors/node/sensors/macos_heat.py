"""A script that prints each thermometer of a Mac with Apple silicon: its degrees Celsius, and its name.

Without root they can be had only from the HID event system, whose calls Apple does not publish. So they are
made in a process of their own, where a change of theirs cannot crash the node, and nothing need be freed.
"""

import ctypes
import sys
from ctypes import c_bool, c_char_p, c_double, c_int32, c_int64, c_long, c_uint32, c_ulong, c_void_p
from typing import Any

_IOKIT = "/System/Library/Frameworks/IOKit.framework/IOKit"
# Apple's own usage page, 0xFF00, and its usage for a thermometer.
_MATCHING = b"""<plist version="1.0"><dict>
<key>PrimaryUsagePage</key><integer>65280</integer><key>PrimaryUsage</key><integer>5</integer>
</dict></plist>"""
_TEMPERATURE_EVENT = 15
_TEMPERATURE_FIELD = _TEMPERATURE_EVENT << 16
_UTF8 = 0x08000100
_MAX_NAME_BYTES = 256
# What each returns, and what it takes. IOKit brings Core Foundation with it.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "CFDataCreate": (c_void_p, c_void_p, c_char_p, c_long),
    "CFPropertyListCreateWithData": (c_void_p, c_void_p, c_void_p, c_ulong, c_void_p, c_void_p),
    "CFStringCreateWithCString": (c_void_p, c_void_p, c_char_p, c_uint32),
    "CFStringGetCString": (c_bool, c_void_p, c_char_p, c_long, c_uint32),
    "CFArrayGetCount": (c_long, c_void_p),
    "CFArrayGetValueAtIndex": (c_void_p, c_void_p, c_long),
    "IOHIDEventSystemClientCreate": (c_void_p, c_void_p),
    "IOHIDEventSystemClientSetMatching": (None, c_void_p, c_void_p),
    "IOHIDEventSystemClientCopyServices": (c_void_p, c_void_p),
    "IOHIDServiceClientCopyProperty": (c_void_p, c_void_p, c_void_p),
    "IOHIDServiceClientCopyEvent": (c_void_p, c_void_p, c_int64, c_int32, c_int64),
    "IOHIDEventGetFloatValue": (c_double, c_void_p, c_int32),
}


def main(library: str) -> None:
    kit = ctypes.CDLL(library)
    for function, (result, *arguments) in _SIGNATURES.items():
        getattr(kit, function).restype, getattr(kit, function).argtypes = result, arguments
    data = kit.CFDataCreate(None, _MATCHING, len(_MATCHING))
    client = kit.IOHIDEventSystemClientCreate(None)
    kit.IOHIDEventSystemClientSetMatching(client, kit.CFPropertyListCreateWithData(None, data, 0, None, None))
    services = kit.IOHIDEventSystemClientCopyServices(client)
    key = kit.CFStringCreateWithCString(None, b"Product", _UTF8)
    for index in range(kit.CFArrayGetCount(services) if services else 0):
        service = kit.CFArrayGetValueAtIndex(services, index)
        name = ctypes.create_string_buffer(_MAX_NAME_BYTES)
        if product := kit.IOHIDServiceClientCopyProperty(service, key):
            kit.CFStringGetCString(product, name, len(name), _UTF8)
        if event := kit.IOHIDServiceClientCopyEvent(service, _TEMPERATURE_EVENT, 0, 0):
            celsius = kit.IOHIDEventGetFloatValue(event, _TEMPERATURE_FIELD)
            sys.stdout.buffer.write(b"%f %s\n" % (celsius, name.value))


if __name__ == "__main__":
    main(_IOKIT)
