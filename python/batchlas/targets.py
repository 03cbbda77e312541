"""A typical GPU of each architecture, for planning and compiling without one."""

from .device import Device


def _nvidia(name: str, arch: str, units: int, lds_kib: int, l2_mib: int) -> Device:
    return Device(name, arch, units, (32,), 1024, lds_kib << 10, l2_mib << 20)


def _amd(name: str, arch: str, units: int, lds_kib: int, l2_mib: int) -> Device:
    waves = (64,) if arch.startswith("gfx9") else (32, 64)
    return Device(name, arch, units, waves, 1024, lds_kib << 10, l2_mib << 20)


TARGETS = {
    device.arch: device
    for device in (
        _nvidia("T4", "sm_75", 40, 64, 4),
        _nvidia("A100", "sm_80", 108, 163, 40),
        _nvidia("H100", "sm_90", 132, 227, 50),
        _nvidia("RTX 5090", "sm_120", 170, 99, 96),
        _amd("MI210", "gfx90a", 104, 64, 8),
        _amd("MI300X", "gfx942", 304, 64, 32),
        _amd("MI355X", "gfx950", 256, 160, 32),
        _amd("RX 7900 XTX", "gfx1100", 48, 64, 6),
        _amd("RX 9070 XT", "gfx1201", 32, 64, 8),
    )
}
