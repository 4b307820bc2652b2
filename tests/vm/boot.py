"""Boots Linux with systemd under qemu: emulated, with no network, and with this machine's programs shared read-only."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import millpond

ROOT = Path(__file__).resolve().parent.parent.parent
LOADED = ("virtio_pci", "9pnet_virtio", "9p", "virtio_blk", "crc32c_generic", "ext4")
INIT = """#!/busybox sh
set -e
B=/busybox
$B mkdir -p /new /proc
$B mount -t proc proc /proc
for module in {modules}; do $B insmod /$module; done
$B mount -t tmpfs -o mode=755 tmpfs /new
$B cp -a /overlay/. /new/
{mounts}
$B mkdir -p /dev /new/var/cache
$B mount -t devtmpfs devtmpfs /dev
$B mount -t ext4 /dev/vda /new/var/cache
$B umount /proc /dev
exec $B switch_root /new /usr/lib/systemd/systemd --unit=scenarios.service
"""


def boot(kernel, folder, files, seconds):
    """`kernel` is an unpacked package, and `files` the guest's own. It runs scenarios.service, and may write to /out."""
    image, out = folder / "image", folder / "out"
    out.mkdir()
    out.chmod(0o777)
    for name, text in files.items():
        path = image / "overlay" / name.lstrip("/")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755 if text.startswith("#!") else 0o644)
    for name in ("bin", "sbin", "lib", "lib64"):
        (image / "overlay" / name).symlink_to(f"usr/{name}")
    wanted = {Path("/usr"), ROOT, Path(millpond.__file__).parent, Path(sys.prefix), Path(sys.base_prefix)}
    shares = [(path, path, ",readonly=on") for path in wanted if not wanted & set(path.parents)] + [(out, "/out", "")]
    mounts = (
        f"$B mkdir -p '/new{point}'; $B mount -t 9p -o trans=virtio,msize=262144,{'ro,cache=loose' if fixed else 'rw'} s{n} '/new{point}'"
        for n, (_, point, fixed) in enumerate(shares)
    )
    modules = _modules(kernel, image)
    (image / "init").write_text(INIT.format(modules=" ".join(modules), mounts="\n".join(mounts)))
    (image / "init").chmod(0o755)
    shutil.copy(shutil.which("busybox"), image / "busybox")
    subprocess.run("find . | ./busybox cpio -o -H newc -R 0:0 > ../initrd", shell=True, cwd=image, check=True)
    subprocess.run(["mkfs.ext4", "-q", folder / "disk", "4G"], check=True, capture_output=True)
    command = [
        *("qemu-system-x86_64", "-accel", "tcg", "-cpu", "max", "-smp", "2", "-m", "2048"),
        *("-nic", "none", "-display", "none", "-monitor", "none", "-no-reboot", "-serial", f"file:{out}/console"),
        *("-kernel", max(kernel.glob("boot/vmlinuz-*")), "-initrd", folder / "initrd"),
        *("-drive", f"file={folder}/disk,format=raw,if=virtio,cache=unsafe"),
        *("-append", "console=ttyS0 panic=-1 mitigations=off systemd.firstboot=off systemd.show_status=no"),
    ]
    for n, (path, _, fixed) in enumerate(shares):
        command += ["-virtfs", f"local,path={path},mount_tag=s{n},security_model=none,multidevs=remap{fixed}"]
    subprocess.run(command, check=True, timeout=seconds, stdin=subprocess.DEVNULL)
    (folder / "disk").unlink()
    return out


def _modules(kernel, image):
    """Copy those that mount the shares and the disk, and list them in the order to load them. One that is missing is built in."""
    found = {path.name.partition(".")[0].replace("-", "_"): path for path in kernel.glob("**/*.ko*")}
    order = []

    def add(name):
        if name in found and f"{name}.ko" not in order:
            is_packed = found[name].suffix == ".xz"
            code = subprocess.check_output(["busybox", "xzcat" if is_packed else "cat", found[name]])
            for needed in re.search(rb"\0depends=([^\0]*)", code)[1].decode().split(","):
                add(needed.replace("-", "_"))
            (image / f"{name}.ko").write_bytes(code)
            order.append(f"{name}.ko")

    for name in LOADED:
        add(name)
    return order
