"""What a service uses of winsvc.h and winnt.h, by their names. It loads on any system, to be checked."""

from ctypes import POINTER, Structure, c_int32, c_uint32, c_void_p, c_wchar_p

SC_MANAGER_CONNECT = 0x1
SC_MANAGER_CREATE_SERVICE = 0x2
SERVICE_QUERY_CONFIG = 0x1
SERVICE_QUERY_STATUS = 0x4
SERVICE_ALL_ACCESS = 0xF01FF

SERVICE_WIN32_OWN_PROCESS = 0x10
SERVICE_AUTO_START = 2
SERVICE_ERROR_NORMAL = 1
SERVICE_NO_CHANGE = 0xFFFFFFFF

SERVICE_CONFIG_DESCRIPTION = 1
SERVICE_CONFIG_FAILURE_ACTIONS = 2
SERVICE_CONFIG_FAILURE_ACTIONS_FLAG = 4
SC_ACTION_RESTART = 1
SC_STATUS_PROCESS_INFO = 0

SERVICE_STOPPED = 1
SERVICE_START_PENDING = 2
SERVICE_STOP_PENDING = 3
SERVICE_RUNNING = 4
SERVICE_ACCEPT_STOP = 0x1
SERVICE_ACCEPT_SHUTDOWN = 0x4
SERVICE_CONTROL_STOP = 1
SERVICE_CONTROL_INTERROGATE = 4
SERVICE_CONTROL_SHUTDOWN = 5

TOKEN_ADJUST_PRIVILEGES = 0x20
SE_PRIVILEGE_REMOVED = 0x4

NO_ERROR = 0
ERROR_ACCESS_DENIED = 5
ERROR_CALL_NOT_IMPLEMENTED = 120
ERROR_INVALID_LEVEL = 124
ERROR_SERVICE_ALREADY_RUNNING = 1056
ERROR_SERVICE_DOES_NOT_EXIST = 1060
ERROR_SERVICE_SPECIFIC_ERROR = 1066
ERROR_SERVICE_MARKED_FOR_DELETE = 1072


class SERVICE_STATUS(Structure):
    _fields_ = (
        ("dwServiceType", c_uint32),
        ("dwCurrentState", c_uint32),
        ("dwControlsAccepted", c_uint32),
        ("dwWin32ExitCode", c_uint32),
        ("dwServiceSpecificExitCode", c_uint32),
        ("dwCheckPoint", c_uint32),
        ("dwWaitHint", c_uint32),
    )


class SERVICE_STATUS_PROCESS(Structure):
    _fields_ = (*SERVICE_STATUS._fields_, ("dwProcessId", c_uint32), ("dwServiceFlags", c_uint32))


class SERVICE_TABLE_ENTRYW(Structure):
    _fields_ = (("lpServiceName", c_wchar_p), ("lpServiceProc", c_void_p))


class SERVICE_DESCRIPTIONW(Structure):
    _fields_ = (("lpDescription", c_wchar_p),)


class SC_ACTION(Structure):
    _fields_ = (("Type", c_int32), ("Delay", c_uint32))


class SERVICE_FAILURE_ACTIONSW(Structure):
    _fields_ = (
        ("dwResetPeriod", c_uint32),
        ("lpRebootMsg", c_wchar_p),
        ("lpCommand", c_wchar_p),
        ("cActions", c_uint32),
        ("lpsaActions", POINTER(SC_ACTION)),
    )


class SERVICE_FAILURE_ACTIONS_FLAG(Structure):
    _fields_ = (("fFailureActionsOnNonCrashFailures", c_int32),)


class QUERY_SERVICE_CONFIGW(Structure):
    _fields_ = (
        ("dwServiceType", c_uint32),
        ("dwStartType", c_uint32),
        ("dwErrorControl", c_uint32),
        ("lpBinaryPathName", c_wchar_p),
        ("lpLoadOrderGroup", c_wchar_p),
        ("dwTagId", c_uint32),
        ("lpDependencies", c_wchar_p),
        ("lpServiceStartName", c_wchar_p),
        ("lpDisplayName", c_wchar_p),
    )


class LUID(Structure):
    _fields_ = (("LowPart", c_uint32), ("HighPart", c_int32))


class LUID_AND_ATTRIBUTES(Structure):
    _fields_ = (("Luid", LUID), ("Attributes", c_uint32))


class TOKEN_PRIVILEGES(Structure):
    _fields_ = (("PrivilegeCount", c_uint32), ("Privileges", LUID_AND_ATTRIBUTES * 1))
