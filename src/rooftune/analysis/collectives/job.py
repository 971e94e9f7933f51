"""Joins the digests of a job's members. Memory holds one group's exchanges, and a few numbers for each member."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from rooftune.analysis.collectives import verdicts
from rooftune.analysis.collectives.descriptions import bus_factor
from rooftune.analysis.collectives.digest import Digest, Key
from rooftune.analysis.collectives.exchanges import Exchanges, Kind, Slow
from rooftune.analysis.collectives.groups import Context, Entry, Group, clocks_agree, groups
from rooftune.analysis.collectives.matching import Floats
from rooftune.analysis.collectives.members import Roster
from rooftune.analysis.collectives.model import Cause, Collective, Collectives, SlowLink, Straggler
from rooftune.analysis.collectives.spool import spool
from rooftune.analysis.collectives.verdicts import Transfers
from rooftune.analysis.timeline.columns import rows_by_code
from rooftune.analysis.timeline.model import NONE, Times

_NOTABLE_WAITING, _STANDS_OUT = 0.02, 1 / 3
_LEAST_LOST = 0.005  # Of the span.


def measure(digests: Iterable[Digest]) -> Collectives:
    with spool() as kept:
        roster, lanes = Roster(), dict[Key, list[Entry]]()
        for digest in digests:
            member = roster.add(digest, kept.put(digest.kernels))
            clock = (digest.rank, None if digest.shares_clock else digest.pid)
            for key, lane in digest.lanes:
                time_ns = int((lane.calls["end"] - lane.calls["start"]).sum())
                lanes.setdefault(key, []).append(Entry(member, clock, lane.end, time_ns, kept.put(lane)))
        for entries in lanes.values():
            entries.sort(key=lambda entry: roster.order(entry.member))
        job, context = _Job(roster), Context(kept, clocks_agree(lanes))
        for key, entries in lanes.items():
            is_everyone = key.size == roster.world_size == len(entries) == len({own.member for own in entries})
            # The jobs that a script starts one after the other name their communicators alike.
            is_several = key.library is not None and len(entries) > (key.size or len(entries))
            is_certain = (key.is_certain and not is_several) or is_everyone
            for group in groups(key._replace(is_certain=is_certain), entries, context):
                job.add(group)
        return job.result()


@dataclass(frozen=True)
class _Measured:
    group: Group
    exchanges: Exchanges
    members: list[int]
    name: str
    purpose: str | None
    size: int | None


class _Job:
    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._rows: list[Collective] = []
        self._transfers: list[Transfers] = []
        self._stragglers: dict[int, Straggler] = {}
        self._links: list[tuple[Collective, SlowLink]] = []
        self._waiting, self._waited_for = Counter[int](), np.zeros(len(roster))
        self._has_inferred_groups = False

    def add(self, group: Group) -> None:
        members, key = sorted(group.members, key=self._roster.order), group.key
        is_everyone = key.pair is None and len(members) == self._roster.world_size
        size = key.size or (len(members) if is_everyone else None)
        exchanges = Exchanges(group, size)
        purpose = next((own.purpose for own in exchanges.descriptions if own.purpose), None)
        name = f"{purpose} ({key.group})" if purpose and key.group else purpose or key.group or ""
        own = _Measured(group, exchanges, members, name, purpose, size)
        self._has_inferred_groups |= not key.is_certain and bool(exchanges.compared.any())
        chosen, compared = np.flatnonzero(exchanges.chosen), exchanges.compared
        rows = {
            kind: self._row(own, exchanges.kinds[kind], chosen[at]) for kind, at in rows_by_code(exchanges.kind[chosen])
        }
        self._rows += rows.values()
        self._waiting.update({n: round(part.waiting_ns) for n, part in exchanges.parts.items() if part.behind})
        others = exchanges.waiting * exchanges.seen / np.maximum(exchanges.seen - 1, 1)
        np.add.at(self._waited_for, exchanges.latest[compared], others[compared])
        self._find_stragglers(own)
        self._find_slow_ranks(own, {exchanges.kinds[kind]: row for kind, row in rows.items()})

    def _row(self, own: _Measured, kind: Kind, rows: Times) -> Collective:
        exchanges = own.exchanges
        compared = rows[exchanges.compared[rows]]
        timed = compared if len(compared) else rows
        transfer = exchanges.time[timed] - exchanges.waiting[timed]
        seen = int(exchanges.seen[timed].min() if len(compared) else 1)
        size = None if kind.bytes is None else round(exchanges.bytes[rows].mean())
        rate = exchanges.bytes[timed].sum() * 1e9 / transfer.sum() if size and transfer.sum() > 0 else None
        factor = bus_factor(kind.collective, own.size)
        route = kind.route and f"{kind.route[0]} {'<->' if kind.is_both_ways else '->'} {kind.route[1]}"
        row = Collective(
            collective=kind.collective,
            bytes=size,
            group=f"{own.name}: {route}" if own.name and route else route or own.name,
            group_size=own.size,
            ranks=self._roster.listed(own.members),
            ranks_seen=seen,
            count=len(rows),
            compared=len(compared),
            time_ns=round(exchanges.time[rows].sum()),
            waiting_ns=round(exchanges.waiting[compared].sum()) if len(compared) else None,
            transfer_ns=round(transfer.sum()) if len(compared) else None,
            exposed_ns=round(exchanges.exposed[rows].sum()),
            algbw_bytes_per_s=None if rate is None else round(rate),
            busbw_bytes_per_s=None if rate is None or factor is None else round(rate * factor),
            lower_bound=seen != own.size,
        )
        row = self._with_late_member(row, own, compared)
        if rate and not row.lower_bound and len(compared) > 1 and (median := float(np.median(transfer))) > 0:
            ranks, span = self._roster.ranks(own.members), self._roster.span(own.members)
            self._transfers.append(Transfers(row, own.purpose, self._roster.where(own.members), ranks, median, span))
        return row

    def _with_late_member(self, row: Collective, own: _Measured, compared: Times) -> Collective:
        exchanges = own.exchanges
        if not row.waiting_ns or row.waiting_ns < _NOTABLE_WAITING * exchanges.time[compared].sum():
            return row
        late = _heaviest(exchanges.latest[compared], exchanges.waiting[compared])
        rows = compared[(exchanges.latest[compared] == late) & (exchanges.waiting[compared] > 0)]
        if (time_ns := round(exchanges.waiting[rows].sum())) < _STANDS_OUT * row.waiting_ns:
            return row
        code = _heaviest(exchanges.late_code[rows], np.maximum(exchanges.late_spent[1, rows], 0))
        text = None if code == NONE else exchanges.host_codes.values()[code]
        cause, within = self._cause(own, late, exchanges.late_spent[:, rows].sum(axis=1), text)
        name, rank = self._roster.name(late), self._roster.rank(late)
        return replace(
            row, late=name, late_rank=rank, late_count=len(rows), late_ns=time_ns, late_cause=cause, late_in=within
        )

    def _cause(
        self, own: _Measured, member: int, spent: Floats, host_code: str | None
    ) -> tuple[Cause | None, str | None]:
        kernels, idle, communication = spent.tolist()
        if max(kernels, idle, communication) <= 0:
            return None, None
        if communication > max(kernels, idle):
            return "communication", None
        if idle > kernels:
            return "host" if host_code else "idle", host_code
        return "kernels", self._roster.slowest_kernel(member, next(n for n in own.group.members if n != member))

    def _find_stragglers(self, own: _Measured) -> None:
        """Where most of a group is missing, the rank that it waits for is likely to be among those."""
        behind = {member: part.behind for member, part in own.exchanges.parts.items() if part.behind}
        if 2 * len(behind) < (own.size or self._roster.world_size or 0) and (
            own.size or not self._roster.is_mostly_here
        ):
            return
        spans = {member: self._roster.span([member]) for member in behind}
        for member in verdicts.stragglers_among(behind, spans):
            found, known = behind[member], self._stragglers.get(member)
            if not known or known.late_ns < found.total:
                cause, within = self._cause(own, member, found.spent * (1, 1, 0), found.host_code)
                self._stragglers[member] = Straggler(
                    name=self._roster.name(member),
                    rank=self._roster.rank(member),
                    pid=self._roster.pid(member),
                    group=own.name,
                    late_ns=round(found.total),
                    share=round(found.total / spans[member], 4),
                    late_count=found.last,
                    count=found.calls,
                    cause=cause or "idle",
                    within=within,
                    has_gpu=self._roster.has_gpu(member),
                )

    def _find_slow_ranks(self, own: _Measured, rows: dict[Kind, Collective]) -> None:
        """The few ranks of a group whose transfers end long after those of the others."""
        by_kind: dict[Kind, dict[int, Slow]] = {}
        for member in own.members:
            for slow in own.exchanges.parts[member].slow:
                by_kind.setdefault(slow.kind, {})[member] = slow
        for kind, found in by_kind.items():
            if 2 * len(found) <= len(own.members) and not own.group.key.library:
                worst, row, members = max(found.values(), key=lambda slow: slow.own_ns), rows[kind], list(found)
                lost = (worst.own_ns - worst.usual_ns) * worst.calls
                rates = [
                    round(row.bytes * 1e9 / time) if row.bytes else None for time in (worst.own_ns, worst.usual_ns)
                ]
                link = SlowLink(
                    group=row.group,
                    where=self._roster.where(members),
                    ranks=self._roster.ranks(members),
                    collective=row.collective,
                    bytes=row.bytes,
                    slowdown=round(worst.own_ns / worst.usual_ns, 2),
                    algbw_bytes_per_s=rates[0],
                    usual_bytes_per_s=rates[1],
                    against="ranks",
                    lost_ns=round(lost),
                    share=lost * worst.exposed / max(self._roster.span(members), 1),
                )
                self._links.append((row, link))

    def result(self) -> Collectives:
        worst = max((own.late_ns for own in self._stragglers.values()), default=0)
        stragglers = [own for own in self._stragglers.values() if 2 * own.late_ns >= worst]
        links, slow_rows = self._slow_links()
        names = {own.name for own in stragglers}
        rows = [replace(row, straggler=row.late in names, slow_link=id(row) in slow_rows) for row in self._rows]
        waits = {member: (time, round(self._waited_for[member])) for member, time in self._waiting.items()}
        return Collectives(
            collectives=sorted(rows, key=lambda row: -row.time_ns),
            members=self._roster.members(waits),
            stragglers=sorted(stragglers, key=lambda own: -own.late_ns),
            slow_links=links,
            suspects=_common_ranks(links),
            world_size=self._roster.world_size,
            has_inferred_groups=self._has_inferred_groups,
        )

    def _slow_links(self) -> tuple[list[SlowLink], set[int]]:
        """Those that cost something, and the identities of their rows."""
        by_ends: dict[str, list[tuple[Collective, SlowLink]]] = {}
        named = {id(row) for row, _ in self._links}
        for row, link in [
            *self._links,
            *(own for own in verdicts.slow_groups(self._transfers) if id(own[0]) not in named),
        ]:
            by_ends.setdefault(link.where, []).append((row, link))
        least = _LEAST_LOST * self._roster.span(range(len(self._roster)))
        costly = [own for own in by_ends.values() if sum(link.lost_ns for _, link in own) >= least]
        links = [verdicts.joined_links([link for _, link in own]) for own in costly]
        return sorted(links, key=lambda link: -link.lost_ns), {id(row) for own in costly for row, _ in own}


def _heaviest(codes: Times, weights: Floats) -> int:
    values, positions = np.unique(codes, return_inverse=True)
    return int(values[np.bincount(positions, weights).argmax()])


def _common_ranks(links: Sequence[SlowLink]) -> list[int]:
    return sorted(set.intersection(*(set(link.ranks) for link in links))) if len(links) > 1 else []
