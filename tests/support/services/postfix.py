"""Postfix on loopback, with a configuration of its own. It delivers to files, and relays nothing.

Postfix must start as root, so other users need `sudo` without a password.
"""

import os
import pwd
import socket
import subprocess
from contextlib import contextmanager, suppress

from tests.support.services.ports import HOST, free_port
from tests.support.services.server import scratch_folder
from tests.support.waiting import until_sync

DOMAIN = "example.com"
UNKNOWN_MAILBOX = "nobody-"
"""Every mailbox of `DOMAIN` exists, unless it starts with this."""

_MAIN = """
compatibility_level = 3.6
queue_directory = {folder}/queue
data_directory = {folder}/data
myhostname = mail.{domain}
mydestination =
alias_maps =
inet_interfaces = {host}
inet_protocols = ipv4
smtpd_peername_lookup = no
default_transport = error
relay_transport = error
in_flow_delay = 0
virtual_mailbox_domains = {domain}
virtual_mailbox_base = {folder}/mail
virtual_mailbox_maps = regexp:{{ {{ !/^{unknown}/ all/ }} }}
virtual_minimum_uid = 1
virtual_uid_maps = static:{uid}
virtual_gid_maps = static:{gid}
maillog_file = {folder}/postfix.log
maillog_file_prefixes = {folder}
"""
_MASTER = """
{host}:{port} inet n - n - - smtpd
cleanup unix n - n - 0 cleanup
qmgr unix n - n 300 1 qmgr
rewrite unix - - n - - trivial-rewrite
bounce unix - - n - 0 bounce
defer unix - - n - 0 bounce
trace unix - - n - 0 bounce
proxymap unix - - n - - proxymap
anvil unix - - n - 1 anvil
error unix - - n - - error
virtual unix - n n - - virtual
postlog unix-dgram n - n - 1 postlogd
"""
# It runs until its input ends, which this process's death also causes.
_SCRIPT = """
PATH=$PATH:/usr/sbin
mkdir queue data && chown "$(postconf -c "$PWD" -h mail_owner)" data
postfix -c "$PWD" post-install create-missing
"$(postconf -c "$PWD" -h daemon_directory)/master" -c "$PWD" &
read _
kill $!
wait
rm -rf queue data
"""


class Postfix:
    def __init__(self, folder):
        self.folder = folder
        self.port = free_port()

    def is_ready(self):
        with suppress(OSError), socket.create_connection((HOST, self.port), 5) as connection:
            return connection.recv(3) == b"220"

    def mails_to(self, address):
        """Return the files that Postfix has delivered for one address."""
        mails = (path.read_bytes() for path in self.folder.glob("mail/all/new/*"))
        return [mail for mail in mails if f"\nDelivered-To: {address}\n".encode() in mail[:500]]


@contextmanager
def postfix_server():
    """A running `Postfix`."""
    is_root = os.getuid() == 0
    owner = pwd.getpwnam("nobody") if is_root else pwd.getpwuid(os.getuid())
    with scratch_folder("postfix") as folder:
        server = Postfix(folder)
        values = {"folder": folder, "host": HOST, "port": server.port, "domain": DOMAIN}
        values |= {"unknown": UNKNOWN_MAILBOX, "uid": owner.pw_uid, "gid": owner.pw_gid}
        for name, text in (("main.cf", _MAIN), ("master.cf", _MASTER)):
            (folder / name).write_text(text.format(**values))
            os.utime(folder / name, (0, 0))  # Postfix waits for a new file to stop changing.
        (folder / "mail").mkdir()
        os.chown(folder / "mail", owner.pw_uid, owner.pw_gid)
        folder.chmod(0o755)
        command = [*([] if is_root else ["sudo", "-n"]), "sh", "-c", _SCRIPT]
        with subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE) as process:
            until_sync(lambda: process.poll() is not None or server.is_ready(), 60)
            assert process.poll() is None, "Postfix needs root, or sudo without a password"
            yield server
