"""Windows lets every service take on the account of whoever connects to it, which is a way to SYSTEM.

The service control manager could withhold that too, but only by a list of all that is to stay. That would
also take what an admin has granted the account, such as making links.
"""

from ctypes import byref, c_void_p

from moorage.confinement.windows.calls import GetCurrentProcess, Handle, OpenProcessToken
from moorage.installers.windows import calls, winsvc


def give_up_impersonation() -> None:
    """For good, and for all that this process starts. It is no error if the account never had them."""
    OpenProcessToken(GetCurrentProcess(), winsvc.TOKEN_ADJUST_PRIVILEGES, byref(opened := c_void_p()))
    with Handle(opened.value) as token:
        for name in "SeImpersonatePrivilege", "SeAssignPrimaryTokenPrivilege":
            calls.LookupPrivilegeValueW(None, name, byref(luid := winsvc.LUID()))
            change = winsvc.TOKEN_PRIVILEGES(1, ((luid, winsvc.SE_PRIVILEGE_REMOVED),))
            calls.AdjustTokenPrivileges(token, False, byref(change), 0, None, None)
