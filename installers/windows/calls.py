"""The functions of Windows that only a service needs."""

from moorage.confinement.windows.calls import Call

# The binary's path, a group and its tag, dependencies, the account and its password.
_SETTINGS = "sspsss"

OpenSCManagerW = Call("advapi32", "OpenSCManagerW", "handle", "ssd")
OpenServiceW = Call("advapi32", "OpenServiceW", "handle", "psd")
CreateServiceW = Call("advapi32", "CreateServiceW", "handle", f"pssdddd{_SETTINGS}")
ChangeServiceConfigW = Call("advapi32", "ChangeServiceConfigW", "false", f"pddd{_SETTINGS}s")
ChangeServiceConfig2W = Call("advapi32", "ChangeServiceConfig2W", "false", "pdp")
QueryServiceConfigW = Call("advapi32", "QueryServiceConfigW", "false", "ppdp")
QueryServiceStatusEx = Call("advapi32", "QueryServiceStatusEx", "false", "pdpdp")
StartServiceW = Call("advapi32", "StartServiceW", "false", "pdp")
ControlService = Call("advapi32", "ControlService", "false", "pdp")
DeleteService = Call("advapi32", "DeleteService", "false", "p")
CloseServiceHandle = Call("advapi32", "CloseServiceHandle", "false", "p")

StartServiceCtrlDispatcherW = Call("advapi32", "StartServiceCtrlDispatcherW", "false", "p")
RegisterServiceCtrlHandlerExW = Call("advapi32", "RegisterServiceCtrlHandlerExW", "handle", "spp")
SetServiceStatus = Call("advapi32", "SetServiceStatus", "false", "pp")

LookupPrivilegeValueW = Call("advapi32", "LookupPrivilegeValueW", "false", "ssp")
AdjustTokenPrivileges = Call("advapi32", "AdjustTokenPrivileges", "false", "pdpdpp")

CreateDirectoryW = Call("kernel32", "CreateDirectoryW", "false", "sp")
