"""Policies: how a kernel divides its work. Each checks what it can without a problem or device."""

import operator
from collections.abc import Collection
from dataclasses import KW_ONLY, asdict, dataclass, field, fields
from typing import Any, ClassVar, get_args

from .atoms import ATOMS, VECTOR_ATOMS

#: Limits that keep compile times to seconds.
MAX_THREAD_TILE = 256
MAX_UNROLL = 128
MAX_STAGES = 16

type Triple = tuple[int, int, int]

_LAYOUT_NAMES = {"row": "row", "col": "col", "column": "col"}


def _layout(name: Any) -> str:
    """Takes "row" or "col", also spelled like "column_major" or "RowMajor"."""
    if isinstance(name, str):
        stem = name.lower().removesuffix("major").rstrip("_- ")
        if stem in _LAYOUT_NAMES:
            return _LAYOUT_NAMES[stem]
    raise ValueError(f"a layout is 'row' or 'col', not {name!r}")


def _at_least(minimum: int, **options: Any) -> Any:
    return field(metadata={"minimum": minimum}, **options)


class _Checked:
    """Makes every field a plain int or bool as annotated: they are written into kernel source."""

    def __post_init__(self) -> None:
        for spec in fields(self):  # type: ignore[arg-type]
            value = getattr(self, spec.name)
            if spec.type is bool:
                if value not in (True, False):
                    raise TypeError(f"{spec.name} must be True or False, not {value!r}")
                self._set(spec.name, bool(value))
            elif spec.type is int or (spec.type == int | None and value is not None):
                self._set(
                    spec.name, self._integer(spec.name, value, spec.metadata.get("minimum", 1))
                )
            elif spec.type is Triple:
                if not isinstance(value, tuple | list) or len(value) != 3:
                    raise TypeError(f"{spec.name} must be three integers, not {value!r}")
                self._set(spec.name, tuple(self._integer(spec.name, x, 1) for x in value))
            elif spec.name == "traits" and not isinstance(value, TileGemmTraits | None):
                raise TypeError(f"traits must be a TileGemmTraits, not {value!r}")

    def _integer(self, name: str, value: Any, minimum: int) -> int:
        if not hasattr(value, "__index__"):
            raise TypeError(f"{name} must be an integer, not {value!r}")
        self._require(value >= minimum, f"{name} must be at least {minimum}")
        return int(operator.index(value))

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def _require(self, condition: bool, rule: str) -> None:
        if not condition:
            raise ValueError(f"invalid {type(self).__name__}: {rule}")

    def _divides(self, part: str, *wholes: str) -> None:
        for whole in wholes:
            x, y = getattr(self, part), getattr(self, whole)
            self._require(y % x == 0, f"{part} ({x}) must divide {whole} ({y})")

    def _one_of(self, name: str, allowed: Collection[Any]) -> None:
        value = getattr(self, name)
        self._require(value in allowed, f"{name} must be one of {list(allowed)}, not {value!r}")

    def _at_most(self, limit: int, *names: str) -> None:
        product = 1
        for name in names:
            product *= getattr(self, name)
        self._require(product <= limit, f"{' * '.join(names)} is {product}; the limit is {limit}")


@dataclass(frozen=True)
class TileGemmTraits(_Checked):
    """Facts about a problem that the register-tiled kernel compiles in.

    `pad_m`, `pad_n` and `pad_k` add edge masks for sizes that the tile does not divide. Layouts are
    "row" or "col". `vector_size` bounds loads and stores, in bytes. `transpose_c` swaps the atom's
    operands, so that the registers hold the transposed tile; the result is the same.
    """

    pad_m: bool
    pad_n: bool
    pad_k: bool
    a_layout: str
    b_layout: str
    c_layout: str
    vector_size: int = 16
    transpose_c: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("a_layout", "b_layout", "c_layout"):
            self._set(name, _layout(getattr(self, name)))
        self._one_of("vector_size", (1, 2, 4, 8, 16))


@dataclass(frozen=True)
class RegisterTilePolicy(_Checked):
    """One tile of C for each work-group, with slabs of A and B staged through LDS."""

    tile_m: int
    tile_n: int
    tile_k: int
    thread_tile_rows: int
    thread_tile_cols: int = None  # type: ignore[assignment]
    vec_a: int = 4
    vec_b: int = 4
    unroll_k: int = 1
    stages: int = 1
    lds_pad: int = _at_least(0, default=1)
    atom: str | None = None
    traits: TileGemmTraits | None = None
    _: KW_ONLY
    fringe_m: int = _at_least(0, default=0)
    fringe_n: int = _at_least(0, default=0)
    lds_pad_b: int | None = _at_least(0, default=None)
    lds_a_layout: str = "col"
    lds_b_layout: str = "col"
    stage_c: bool = False
    fetch_ahead: bool = False
    spread_loads: bool = False
    resident_groups: int = 1
    fixed_sizes: bool = False
    transposed: bool = False

    def __post_init__(self) -> None:
        if self.thread_tile_cols is None:
            self._set("thread_tile_cols", self.thread_tile_rows)
        super().__post_init__()
        for name in ("lds_a_layout", "lds_b_layout"):
            self._set(name, _layout(getattr(self, name)))
        self._require(min(self.core_m, self.core_n) > 0, "a fringe must be smaller than its tile")
        m, n = "core_m" if self.fringe_m else "tile_m", "core_n" if self.fringe_n else "tile_n"
        self._divides("thread_tile_rows", m)
        self._divides("thread_tile_cols", n)
        self._divides("vec_a", m, "tile_k")
        self._divides("vec_b", n, "tile_k")
        self._require(
            min(self.tile_m, self.tile_n) * self.tile_k >= self.threads_per_group,
            "tile_m * tile_k and tile_n * tile_k must each be at least threads_per_group "
            f"({self.threads_per_group})",
        )
        self._at_most(MAX_THREAD_TILE, "thread_tile_rows", "thread_tile_cols")
        self._at_most(MAX_UNROLL, "unroll_k")
        self._at_most(MAX_STAGES, "stages")
        self._at_most(32, "resident_groups")
        self._require(
            not self.spread_loads or (self.stages > 1 and self.tile_k <= MAX_UNROLL),
            f"spread_loads needs two stages or more, and a tile_k of at most {MAX_UNROLL}",
        )
        self._one_of("atom", (None, *ATOMS))
        self._require(
            not self.has_fringe or (self.atom is not None and ATOMS[self.atom].takes_fringes),
            "a fringe needs an atom of depth 4",
        )
        if self.atom is not None:
            self._check_atom_fits(self.atom)

    def _check_atom_fits(self, name: str) -> None:
        atom = ATOMS[name]
        rows, cols = (atom.lane_rows, atom.m), (atom.lane_cols, atom.n)
        if self.traits is not None and self.traits.transpose_c:
            rows, cols = cols, rows
        for axis, tile, fringe, thread_tile, (per_lane, size) in (
            ("rows", self.core_m, self.fringe_m, self.thread_tile_rows, rows),
            ("cols", self.core_n, self.fringe_n, self.thread_tile_cols, cols),
        ):
            self._require(
                thread_tile % per_lane == 0 and tile % (thread_tile // per_lane * size) == 0,
                f"with {name}, thread_tile_{axis} must be a multiple of {per_lane}, and "
                f"local_{axis} a multiple of {size // per_lane}",
            )
            waves = tile // (thread_tile // per_lane * size)
            self._require(fringe <= waves, f"a fringe may have {waves} {axis}: one for each wave")
        self._require(self.tile_k % atom.k == 0, f"{name} needs tile_k in multiples of {atom.k}")

    @property
    def has_fringe(self) -> bool:
        return bool(self.fringe_m or self.fringe_n)

    @property
    def core_m(self) -> int:
        return self.tile_m - self.fringe_m

    @property
    def core_n(self) -> int:
        return self.tile_n - self.fringe_n

    @property
    def local_rows(self) -> int:
        return self.core_m // self.thread_tile_rows

    @property
    def local_cols(self) -> int:
        return self.core_n // self.thread_tile_cols

    @property
    def threads_per_group(self) -> int:
        return self.local_rows * self.local_cols

    @property
    def tile_a_stride(self) -> int:
        return (self.tile_k if self.lds_a_layout == "row" else self.tile_m) + self.lds_pad

    @property
    def tile_b_stride(self) -> int:
        pad = self.lds_pad if self.lds_pad_b is None else self.lds_pad_b
        return (self.tile_n if self.lds_b_layout == "row" else self.tile_k) + pad

    @property
    def stage_a_size(self) -> int:
        return self.tile_a_stride * (self.tile_m if self.lds_a_layout == "row" else self.tile_k)

    @property
    def stage_b_size(self) -> int:
        return self.tile_b_stride * (self.tile_k if self.lds_b_layout == "row" else self.tile_n)


@dataclass(frozen=True)
class SmallMatrixPolicy(_Checked):
    """Many whole matrices for each work-group, with their sizes compiled in."""

    matrices: int
    threads: int
    thread_tile_rows: int
    thread_tile_cols: int
    unroll_k: int = 4
    _: KW_ONLY
    max_rows: int = 128
    stage_c: bool = True
    transposed: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._at_most(MAX_THREAD_TILE, "thread_tile_rows", "thread_tile_cols")
        self._at_most(MAX_UNROLL, "unroll_k")


@dataclass(frozen=True)
class WarpgroupPolicy(_Checked):
    """Hopper's wgmma fed by bulk tensor copies, for 16-bit floats in 16-byte aligned rows."""

    tile_m: int
    tile_n: int
    stages: int = _at_least(2, default=4)
    cluster: int = 1
    _: KW_ONLY
    resident_groups: int = 1
    transposed: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._one_of("tile_m", (64, 128))
        self._one_of("tile_n", (64, 128, 192, 256))
        self._one_of("cluster", (1, 2))
        self._require(self.tile_n % (64 * self.cluster) == 0, "64 * cluster must divide tile_n")
        self._at_most(MAX_STAGES, "stages")
        self._at_most(4, "resident_groups")


@dataclass(frozen=True)
class DotPolicy(_Checked):
    """Sums along K across lanes: those of a CPU's vector, or of a GPU's wave or whole group."""

    lanes: int
    tile_rows: int = 1
    tile_cols: int = 1
    _: KW_ONLY
    fixed_sizes: bool = False
    transposed: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._one_of("lanes", (1, 2, 4, 8, 16, 32, 128, 256, 512, 1024))
        self._at_most(32, "tile_rows", "tile_cols")


@dataclass(frozen=True)
class CpuPolicy(_Checked):
    """The CPU's schedule: register tiles of `tile_rows` by `tile_vectors` vectors, in blocks."""

    lanes: int
    tile_rows: int
    tile_vectors: int
    band_rows: int
    block_m: int
    block_n: int
    block_k: int
    unroll_k: int = 4
    pack_a: bool = True
    pack_b: bool = True
    atom: str | None = None
    _: KW_ONLY
    fixed_layouts: bool = False
    fixed_sizes: bool = False
    transposed: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._one_of("lanes", (1, 2, 4, 8, 16))
        self._one_of("atom", (None, *VECTOR_ATOMS))
        self._at_most(32, "tile_rows", "tile_vectors")
        self._at_most(MAX_UNROLL, "unroll_k")
        self._divides("tile_rows", "band_rows", "block_m")
        self._require(
            self.block_n % (self.lanes * self.tile_vectors) == 0,
            "block_n must be a multiple of lanes * tile_vectors",
        )
        self._require(self.block_k % 4 == 0, "block_k must be a multiple of 4")
        self._require(
            self.atom is None or (self.pack_a and self.pack_b), "an atom needs pack_a and pack_b"
        )


@dataclass(frozen=True)
class FlatmmPolicy(_Checked):
    """flatmm with A staged through LDS and the weights streamed into registers.

    `block`, `waves` and `warp_tile` are each M by N by K. An `atom` of None takes the device's own
    matrix instruction for the types, or plain multiply-adds if it has none.
    """

    block: Triple = (32, 512, 128)
    waves: Triple = (1, 4, 1)
    warp_tile: Triple = (16, 16, 32)
    atom: str | None = None
    traits: TileGemmTraits | None = None
    _: KW_ONLY
    stages: int = 2
    steps_ahead: int = 1
    transposed: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._one_of("atom", (None, *ATOMS))
        for axis, block, waves, tile in zip(
            "MNK", self.block, self.waves, self.warp_tile, strict=True
        ):
            self._require(
                block % (waves * tile) == 0,
                f"along {axis}, waves * warp_tile ({waves * tile}) must divide block ({block})",
            )
        self._require(self.warp_tile[1] % 16 == 0, "warp_tile's N must be a multiple of 16")
        self._at_most(MAX_STAGES, "stages")
        self._at_most(MAX_STAGES, "steps_ahead")

    @property
    def tile_m(self) -> int:
        return self.block[0]

    @property
    def tile_n(self) -> int:
        return self.block[1]

    @property
    def tile_k(self) -> int:
        return self.block[2]


#: Composable Kernel's tile for float16 and bfloat16.
FLATMM_32x512x128 = FlatmmPolicy((32, 512, 128), (1, 4, 1), (16, 16, 32))


@dataclass(frozen=True)
class WarpgroupFlatmmPolicy(_Checked):
    """Hopper's flatmm, for 16-bit activations in 16-byte aligned rows. `block` is M by N by K.

    Each 64 columns have `warpgroups_k` warpgroups, which take K in turns.
    """

    block: Triple
    warpgroups_k: int = 1
    stages: int = _at_least(2, default=4)
    _: KW_ONLY
    resident_groups: int = 1
    transposed: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        rows, cols, depth = self.block
        self._require(
            rows in (8, 16, 32, 64, 128, 256), "block's M is a power of two from 8 to 256"
        )
        self._require(cols % 64 == 0 == depth % 64, "block's N and K must be multiples of 64")
        self._require(cols * self.warpgroups_k <= 256, "a group has at most four warpgroups")
        self._require(depth <= 2048, "block's K is at most 2048")
        self._at_most(MAX_STAGES, "stages")
        self._at_most(4, "resident_groups")


@dataclass(frozen=True)
class CpuFlatmmPolicy(_Checked):
    """The CPU's flatmm: `tile_rows` rows against `tile_vectors` vectors of `lanes / 4` columns."""

    lanes: int
    tile_rows: int
    tile_vectors: int
    block_m: int
    block_n: int
    block_k: int
    atom: str | None = None
    transposed: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._one_of("lanes", (8, 16))
        self._one_of("tile_vectors", (1, 2, 4, 8))
        self._one_of("atom", (None, *VECTOR_ATOMS))
        self._at_most(64, "lanes", "tile_vectors")
        self._at_most(32, "tile_rows", "tile_vectors")
        self._divides("tile_rows", "block_m")
        self._require(self.block_n % 16 == 0, "block_n must be a multiple of 16")
        self._require(self.block_k % 128 == 0, "block_k must be a multiple of 128")


PackedPolicy = FlatmmPolicy | WarpgroupFlatmmPolicy | CpuFlatmmPolicy
Policy = (
    RegisterTilePolicy | SmallMatrixPolicy | WarpgroupPolicy | DotPolicy | CpuPolicy | PackedPolicy
)


def checked_policy(policy: Any) -> Policy:
    if not isinstance(policy, Policy):
        raise TypeError(f"policy must be one of batchlas's policies, not {policy!r}")
    return policy


def policy_to_fields(policy: Policy) -> dict[str, Any]:
    """In JSON's types."""
    return {"kind": type(checked_policy(policy)).__name__, **asdict(policy)}


def policy_from_fields(stored: dict[str, Any]) -> Policy:
    members = dict(stored)
    kind = {kind.__name__: kind for kind in get_args(Policy)}[members.pop("kind")]
    if members.get("traits") is not None:
        members["traits"] = TileGemmTraits(**members["traits"])
    return checked_policy(kind(**members))
