# Installs an .msi with a code for a coordinator that is not there, sees its service try to join, and removes it.
# It changes the machine, so it is for one that is thrown away afterwards.
param([Parameter(Mandatory)] [string] $Package)
$ErrorActionPreference = 'Stop'

function Invoke-Installer([string] $Words) {
    $done = Start-Process msiexec -ArgumentList "$Words /qn /l*v msi.log" -Wait -PassThru
    if ($done.ExitCode) {
        Get-Content msi.log -Tail 200
        throw "msiexec exited with $($done.ExitCode)"
    }
}

$code = python -P -c "from moorage.runtime.joincode import JoinCode; print(JoinCode(('127.0.0.1:7443',), 'ab' * 32, 'cd' * 16).encode())"
Invoke-Installer "/i `"$Package`" JOINCODE=$code"
if (Select-String -Path msi.log -SimpleMatch $code -Quiet) { throw 'the code is in the log' }

$status = & "$env:ProgramFiles\Moorage\bin\moorage.exe" service status --json | ConvertFrom-Json
if ($status.state -ne 'joining') { throw "the service is $($status.state): $($status.detail)" }
$account = (Get-CimInstance Win32_Service -Filter "Name='moorage-node'").StartName
if ($account -ne 'NT SERVICE\moorage-node') { throw "the service runs as $account" }

Invoke-Installer "/x `"$Package`""
if (Get-Service moorage-node -ErrorAction SilentlyContinue) { throw 'the service is still there' }
if (-not (Test-Path "$($status.home)\node.log")) { throw 'the home is gone' }
exit 0
