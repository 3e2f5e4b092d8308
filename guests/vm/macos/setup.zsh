# The user runs this once, as root, at the end of the install: sudo zsh /Volumes/MOORAGE/setup
# A second run does no harm. MOORAGE_ROOT is for its tests.
emulate -R zsh
setopt err_exit no_unset pipe_fail
disc=${0:A:h}
root=${MOORAGE_ROOT:-}
account=$root/Users/agent

TRAPZERR() { print -u2 'Moorage: that step failed. Mend it, and run the same command again.' }

if [[ $(id -u) != 0 ]]; then
    print -u2 "Moorage: run this as: sudo zsh $0"
    exit 1
fi

print 'Making the account agent...'
if ! id agent >/dev/null 2>&1; then
    sysadminctl -addUser agent -fullName Agent -shell /bin/zsh -admin -password "$(<$disc/password)"
    createhomedir -c -u agent
    touch $account/.skipbuddy # Or its first login would ask Setup Assistant's questions.
    install -m 600 $disc/kcpassword $root/etc/kcpassword
    defaults write /Library/Preferences/com.apple.loginwindow autoLoginUser agent
elif [[ ! -e $root/etc/kcpassword ]]; then
    print -u2 'Moorage: turn on automatic login for agent, under Users & Groups, and run the same command again.'
    exit 1
fi
mkdir -p $account/{workspace,home,.moorage} $root/etc/sudoers.d
print 'agent ALL=(ALL) NOPASSWD:SETENV: ALL' >$root/etc/sudoers.d/moorage
chmod 440 $root/etc/sudoers.d/moorage
# Only a login shell reads /etc/paths, and a command over SSH has none.
print -r 'export PATH=/usr/local/bin:/usr/local/sbin:/usr/bin:/bin:/usr/sbin:/sbin' >$account/.zshenv
chown agent:staff $account $account/{workspace,home,.moorage,.zshenv}
[[ ! -e $account/.skipbuddy ]] || chown agent:staff $account/.skipbuddy

print 'Installing git and Node.js...'
tools=$(mktemp -d)
hdiutil attach -nobrowse -readonly -mountpoint $tools $disc/tools.dmg
trap 'hdiutil detach $tools' EXIT # Or a second run would find it attached, at this run's folder.
for package in $tools/*.pkg $disc/node.pkg; do installer -pkg $package -target /; done
trap - EXIT
hdiutil detach $tools
mkdir -p $root/usr/local/moorage
cp $root/usr/local/bin/node $root/usr/local/moorage/node

pmset -a sleep 0 displaysleep 0 disksleep 0
defaults write /Library/Preferences/com.apple.screensaver loginWindowIdleTime -int 0
sudo -H -u agent defaults -currentHost write com.apple.screensaver idleTime -int 0

# This comes last, for the node takes the install as done once it can log in.
print 'Letting the node in. It will shut this VM down.'
config=$root/etc/ssh/sshd_config
if ! grep -q '^# Moorage' $config; then
    rest=$(<$config)
    print -rl '# Moorage' 'PermitRootLogin prohibit-password' 'PasswordAuthentication no' \
        'KbdInteractiveAuthentication no' 'MaxSessions 300' $rest >$config
fi
mkdir -p $root/var/root/.ssh
install -m 600 $disc/key.pub $root/var/root/.ssh/authorized_keys
# systemsetup would need Full Disk Access.
launchctl enable system/com.openssh.sshd
launchctl print system/com.openssh.sshd >/dev/null 2>&1 ||
    launchctl bootstrap system /System/Library/LaunchDaemons/ssh.plist
