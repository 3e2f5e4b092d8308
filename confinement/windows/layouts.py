"""Windows' structures and constants, under the names that its headers give them.

The tests compile an assertion for every size, offset and value here, so nothing else belongs in this file.
The types have fixed widths, which makes the layouts the same in a 64-bit Python on any system.
"""

from ctypes import (
    Structure,
    c_bool,
    c_int32,
    c_int64,
    c_size_t,
    c_uint16,
    c_uint32,
    c_uint64,
    c_void_p,
    c_wchar_p,
)

ERROR_FILE_NOT_FOUND = 2
ERROR_ACCESS_DENIED = 5
ERROR_SHARING_VIOLATION = 32
ERROR_NOT_SUPPORTED = 50
ERROR_BROKEN_PIPE = 109
ERROR_PROC_NOT_FOUND = 127
ERROR_DIR_NOT_EMPTY = 145
ERROR_BAD_EXE_FORMAT = 193
ERROR_EXE_MACHINE_TYPE_MISMATCH = 216
ERROR_VIRUS_INFECTED = 225
ERROR_MORE_DATA = 234
ERROR_DIRECTORY = 267
ERROR_ELEVATION_REQUIRED = 740
ERROR_ACCESS_DISABLED_BY_POLICY = 1260
ERROR_NOT_ENOUGH_QUOTA = 1816
WAIT_TIMEOUT = 258
MAX_PATH = 260
LOAD_LIBRARY_SEARCH_SYSTEM32 = 0x800
SEM_FAILCRITICALERRORS = 0x1
SEM_NOGPFAULTERRORBOX = 0x2

STATUS_BREAKPOINT = 0x80000003
STATUS_ACCESS_VIOLATION = 0xC0000005
STATUS_ILLEGAL_INSTRUCTION = 0xC000001D
STATUS_INVALID_IMAGE_FORMAT = 0xC000007B
STATUS_ACCESS_DENIED = 0xC0000022
STATUS_INTEGER_DIVIDE_BY_ZERO = 0xC0000094
STATUS_STACK_OVERFLOW = 0xC00000FD
STATUS_DLL_NOT_FOUND = 0xC0000135
STATUS_CONTROL_C_EXIT = 0xC000013A
STATUS_DLL_INIT_FAILED = 0xC0000142
STATUS_STACK_BUFFER_OVERRUN = 0xC0000409

DELETE = 0x10000
READ_CONTROL = 0x20000
WRITE_DAC = 0x40000
GENERIC_READ = 0x80000000
GENERIC_WRITE = 0x40000000
GENERIC_EXECUTE = 0x20000000
GENERIC_ALL = 0x10000000
FILE_READ_DATA = 0x1
FILE_READ_ATTRIBUTES = 0x80
FILE_WRITE_ATTRIBUTES = 0x100
FILE_GENERIC_READ = 0x120089
FILE_GENERIC_WRITE = 0x120116
FILE_GENERIC_EXECUTE = 0x1200A0
FILE_ALL_ACCESS = 0x1F01FF
FILE_SHARE_READ = 0x1
FILE_SHARE_WRITE = 0x2
FILE_SHARE_DELETE = 0x4
OPEN_EXISTING = 3
FILE_FLAG_FIRST_PIPE_INSTANCE = 0x80000
FILE_FLAG_OPEN_REPARSE_POINT = 0x200000
FILE_FLAG_BACKUP_SEMANTICS = 0x2000000
FILE_FLAG_OVERLAPPED = 0x40000000
FILE_ATTRIBUTE_READONLY = 0x1
FILE_ATTRIBUTE_DIRECTORY = 0x10
FILE_ATTRIBUTE_NORMAL = 0x80
FILE_ATTRIBUTE_REPARSE_POINT = 0x400
FILE_PERSISTENT_ACLS = 0x8
FileBasicInfo = 0
FileStandardInfo = 1
FileDispositionInfoEx = 21
FILE_DISPOSITION_FLAG_DELETE = 0x1
FILE_DISPOSITION_FLAG_POSIX_SEMANTICS = 0x2
FILE_DISPOSITION_FLAG_IGNORE_READONLY_ATTRIBUTE = 0x10
FindStreamInfoStandard = 0
PIPE_ACCESS_INBOUND = 0x1
PIPE_ACCESS_OUTBOUND = 0x2
PIPE_REJECT_REMOTE_CLIENTS = 0x8
HANDLE_FLAG_INHERIT = 0x1

ACL_REVISION = 2
ACCESS_ALLOWED_ACE_TYPE = 0
OBJECT_INHERIT_ACE = 0x1
CONTAINER_INHERIT_ACE = 0x2
INHERIT_ONLY_ACE = 0x8
INHERITED_ACE = 0x10
SE_FILE_OBJECT = 1
SE_WINDOW_OBJECT = 7
SE_DACL_PROTECTED = 0x1000
DACL_SECURITY_INFORMATION = 0x4
PROTECTED_DACL_SECURITY_INFORMATION = 0x80000000
UNPROTECTED_DACL_SECURITY_INFORMATION = 0x20000000
SDDL_REVISION_1 = 1
TOKEN_QUERY = 0x8
TokenUser = 1
TokenIsAppContainer = 29
TokenCapabilities = 30
TokenAppContainerSid = 31

UOI_NAME = 2
WINSTA_ENUMDESKTOPS = 0x1
WINSTA_READATTRIBUTES = 0x2
WINSTA_ACCESSGLOBALATOMS = 0x20
WINSTA_EXITWINDOWS = 0x40
DESKTOP_READOBJECTS = 0x1
DESKTOP_CREATEWINDOW = 0x2
DESKTOP_CREATEMENU = 0x4
DESKTOP_ENUMERATE = 0x40
DESKTOP_WRITEOBJECTS = 0x80

CREATE_SUSPENDED = 0x4
DETACHED_PROCESS = 0x8
CREATE_UNICODE_ENVIRONMENT = 0x400
EXTENDED_STARTUPINFO_PRESENT = 0x80000
CREATE_NO_WINDOW = 0x8000000
STARTF_FORCEOFFFEEDBACK = 0x80
STARTF_USESTDHANDLES = 0x100
PROC_THREAD_ATTRIBUTE_HANDLE_LIST = 0x20002
PROC_THREAD_ATTRIBUTE_SECURITY_CAPABILITIES = 0x20009
PROC_THREAD_ATTRIBUTE_JOB_LIST = 0x2000D
PROC_THREAD_ATTRIBUTE_PSEUDOCONSOLE = 0x20016
PROCESS_SUSPEND_RESUME = 0x800
PROCESS_QUERY_INFORMATION = 0x400

JobObjectBasicAccountingInformation = 1
JobObjectBasicProcessIdList = 3
JobObjectBasicUIRestrictions = 4
JobObjectAssociateCompletionPortInformation = 7
JobObjectExtendedLimitInformation = 9
JobObjectCpuRateControlInformation = 15
JOB_OBJECT_LIMIT_ACTIVE_PROCESS = 0x8
JOB_OBJECT_LIMIT_JOB_MEMORY = 0x200
JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION = 0x400
JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE = 0x2000
JOB_OBJECT_UILIMIT_ALL = 0xFF
JOB_OBJECT_CPU_RATE_CONTROL_ENABLE = 0x1
JOB_OBJECT_CPU_RATE_CONTROL_HARD_CAP = 0x4
JOB_OBJECT_MSG_JOB_MEMORY_LIMIT = 10

WTSActive = 0
WTSSessionInfoEx = 25
WTS_SESSIONSTATE_LOCK = 0
PDH_FMT_LARGE = 0x400
PDH_MORE_DATA = 0x800007D2


def _fields(*groups: tuple[type, str]) -> list[tuple[str, type]]:
    return [(name, kind) for kind, names in groups for name in names.split()]


class SECURITY_ATTRIBUTES(Structure):
    _fields_ = _fields((c_uint32, "nLength"), (c_void_p, "lpSecurityDescriptor"), (c_int32, "bInheritHandle"))


class SECURITY_CAPABILITIES(Structure):
    _fields_ = _fields((c_void_p, "AppContainerSid Capabilities"), (c_uint32, "CapabilityCount Reserved"))


class SID_AND_ATTRIBUTES(Structure):
    _fields_ = _fields((c_void_p, "Sid"), (c_uint32, "Attributes"))


class TOKEN_GROUPS(Structure):
    _fields_ = _fields((c_uint32, "GroupCount"), (SID_AND_ATTRIBUTES * 1, "Groups"))


class STARTUPINFOW(Structure):
    _fields_ = _fields(
        (c_uint32, "cb"),
        (c_wchar_p, "lpReserved lpDesktop lpTitle"),
        (c_uint32, "dwX dwY dwXSize dwYSize dwXCountChars dwYCountChars dwFillAttribute dwFlags"),
        (c_uint16, "wShowWindow cbReserved2"),
        (c_void_p, "lpReserved2 hStdInput hStdOutput hStdError"),
    )


class STARTUPINFOEXW(Structure):
    _fields_ = _fields((STARTUPINFOW, "StartupInfo"), (c_void_p, "lpAttributeList"))


class PROCESS_INFORMATION(Structure):
    _fields_ = _fields((c_void_p, "hProcess hThread"), (c_uint32, "dwProcessId dwThreadId"))


class COORD(Structure):
    _fields_ = _fields((c_uint16, "X Y"))


class FILE_BASIC_INFO(Structure):
    _fields_ = _fields(
        (c_int64, "CreationTime LastAccessTime LastWriteTime ChangeTime"), (c_uint32, "FileAttributes")
    )


class FILE_STANDARD_INFO(Structure):
    _fields_ = _fields(
        (c_int64, "AllocationSize EndOfFile"),
        (c_uint32, "NumberOfLinks"),
        (c_bool, "DeletePending Directory"),
    )


class WIN32_FIND_STREAM_DATA(Structure):
    _fields_ = _fields((c_int64, "StreamSize"), (c_uint16 * (MAX_PATH + 36), "cStreamName"))


class JOBOBJECT_BASIC_LIMIT_INFORMATION(Structure):
    _fields_ = _fields(
        (c_int64, "PerProcessUserTimeLimit PerJobUserTimeLimit"),
        (c_uint32, "LimitFlags"),
        (c_size_t, "MinimumWorkingSetSize MaximumWorkingSetSize"),
        (c_uint32, "ActiveProcessLimit"),
        (c_size_t, "Affinity"),
        (c_uint32, "PriorityClass SchedulingClass"),
    )


class IO_COUNTERS(Structure):
    _fields_ = _fields(
        (c_uint64, "ReadOperationCount WriteOperationCount OtherOperationCount"),
        (c_uint64, "ReadTransferCount WriteTransferCount OtherTransferCount"),
    )


class JOBOBJECT_EXTENDED_LIMIT_INFORMATION(Structure):
    _fields_ = _fields(
        (JOBOBJECT_BASIC_LIMIT_INFORMATION, "BasicLimitInformation"),
        (IO_COUNTERS, "IoInfo"),
        (c_size_t, "ProcessMemoryLimit JobMemoryLimit PeakProcessMemoryUsed PeakJobMemoryUsed"),
    )


class JOBOBJECT_BASIC_ACCOUNTING_INFORMATION(Structure):
    _fields_ = _fields(
        (c_int64, "TotalUserTime TotalKernelTime ThisPeriodTotalUserTime ThisPeriodTotalKernelTime"),
        (c_uint32, "TotalPageFaultCount TotalProcesses ActiveProcesses TotalTerminatedProcesses"),
    )


class JOBOBJECT_BASIC_PROCESS_ID_LIST(Structure):
    _fields_ = _fields(
        (c_uint32, "NumberOfAssignedProcesses NumberOfProcessIdsInList"), (c_size_t * 1, "ProcessIdList")
    )


class JOBOBJECT_BASIC_UI_RESTRICTIONS(Structure):
    _fields_ = _fields((c_uint32, "UIRestrictionsClass"))


class JOBOBJECT_ASSOCIATE_COMPLETION_PORT(Structure):
    _fields_ = _fields((c_void_p, "CompletionKey CompletionPort"))


class JOBOBJECT_CPU_RATE_CONTROL_INFORMATION(Structure):
    _fields_ = _fields((c_uint32, "ControlFlags CpuRate"))


class LASTINPUTINFO(Structure):
    _fields_ = _fields((c_uint32, "cbSize dwTime"))


class WTS_SESSION_INFOW(Structure):
    _fields_ = _fields((c_uint32, "SessionId"), (c_wchar_p, "pWinStationName"), (c_int32, "State"))


class WTSINFOEX_LEVEL1_W(Structure):
    _fields_ = _fields(
        (c_uint32, "SessionId"),
        (c_int32, "SessionState SessionFlags"),
        (c_uint16 * 33, "WinStationName"),
        (c_uint16 * 21, "UserName"),
        (c_uint16 * 18, "DomainName"),
        (c_int64, "LogonTime ConnectTime DisconnectTime LastInputTime CurrentTime"),
        (c_uint32, "IncomingBytes OutgoingBytes IncomingFrames OutgoingFrames"),
        (c_uint32, "IncomingCompressedBytes OutgoingCompressedBytes"),
    )


class WTSINFOEXW(Structure):
    _fields_ = _fields((c_uint32, "Level"), (WTSINFOEX_LEVEL1_W, "Data"))


class PDH_FMT_COUNTERVALUE(Structure):
    _fields_ = _fields((c_uint32, "CStatus"), (c_int64, "largeValue"))


class PDH_FMT_COUNTERVALUE_ITEM_W(Structure):
    _fields_ = _fields((c_wchar_p, "szName"), (PDH_FMT_COUNTERVALUE, "FmtValue"))
