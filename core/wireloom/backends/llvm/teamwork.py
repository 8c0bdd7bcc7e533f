"""The functions by which the thread of a single run, the *leader*, hands parts of a loop to *helpers*.

Each helper has a *desk* of words, which it watches without sleeping, since a part takes only microseconds. The leader
posts a part on each desk, does its own, and then takes back every part that has not been taken. So it never waits for
a helper that has no core. A helper that waits much longer than it works leaves, so as not to waste its core.
"""

from wireloom.backends.builder import Pointer

TEAM = Pointer("%team")
"""In a kernel's function, the address of the desks. One more follows the last, at which no helper is ever present."""
DESK_WORDS = 16
"""Two cache lines, which processors fetch together."""
PATIENCE = 2**20
"""The most looks at an empty desk that a helper has in hand. They take a fraction of a millisecond."""
LOOKS_EARNED = 2**14
"""A helper earns so many looks for each part that a loop could have been cut into."""

_EMPTY, _POSTED, _TAKEN = range(3)
_STATE, _TASK, _JOB, _PART, _PARTS, _MOST_PARTS, IS_PRESENT = range(7)
"""The words of a desk. A part is the call `task(job, part, parts)`."""


def _word(name: str, desk: str, place: int) -> str:
    return f"%{name} = getelementptr i64, ptr %{desk}, i64 {place}"


def _desk_of(name: str, part: str) -> str:
    """Return the lines that find the desk of a part. Part 0 is the leader's, and has none."""
    return f"""%{name}.number = sub i64 %{part}, 1
%{name} = getelementptr [{DESK_WORDS} x i64], ptr %team, i64 %{name}.number"""


_WORDS_OF_PART = f"""{_word("task_at", "desk", _TASK)}
{_word("job_at", "desk", _JOB)}
{_word("part_at", "desk", _PART)}
{_word("parts_at", "desk", _PARTS)}
{_word("most_at", "desk", _MOST_PARTS)}"""
"""The lines that find the words of `%desk` in which the leader posts a part, and a helper reads it."""

TEXT = f"""
define internal void @share(ptr %team, ptr %task, ptr %job, i64 %most) nounwind noinline {{
entry:
br label %count

count:
%parts = phi i64 [1, %entry], [%more, %count]
%more = add i64 %parts, 1
{_desk_of("counted", "parts")}
{_word("presence", "counted", IS_PRESENT)}
%present = load atomic i64, ptr %presence monotonic, align 8
%is_present = icmp ne i64 %present, 0
%is_wanted = icmp ult i64 %parts, %most
%joins = and i1 %is_present, %is_wanted
br i1 %joins, label %count, label %post_next

post_next:
%posted = phi i64 [1, %count], [%posted_more, %post]
%has_unposted = icmp ult i64 %posted, %parts
br i1 %has_unposted, label %post, label %own

post:
{_desk_of("desk", "posted")}
{_WORDS_OF_PART}
store ptr %task, ptr %task_at
store ptr %job, ptr %job_at
store i64 %posted, ptr %part_at
store i64 %parts, ptr %parts_at
store i64 %most, ptr %most_at
store atomic i64 {_POSTED}, ptr %desk release, align 8
%posted_more = add i64 %posted, 1
br label %post_next

own:
call void %task(ptr %job, i64 0, i64 %parts)
br label %collect_next

collect_next:
%part = phi i64 [1, %own], [%following, %take_back], [%following, %wait]
%following = add i64 %part, 1
%has_uncollected = icmp ult i64 %part, %parts
br i1 %has_uncollected, label %collect, label %end

collect:
{_desk_of("state", "part")}
%claim = cmpxchg ptr %state, i64 {_POSTED}, i64 {_EMPTY} acquire acquire
%is_claimed = extractvalue {{i64, i1}} %claim, 1
br i1 %is_claimed, label %take_back, label %wait

take_back:
call void %task(ptr %job, i64 %part, i64 %parts)
br label %collect_next

wait:
%seen = load atomic i64, ptr %state acquire, align 8
%is_done = icmp eq i64 %seen, {_EMPTY}
br i1 %is_done, label %collect_next, label %wait

end:
ret void
}}

define i64 @help(ptr %desk) nounwind {{
entry:
{_WORDS_OF_PART}
{_word("presence", "desk", IS_PRESENT)}
store atomic i64 1, ptr %presence monotonic, align 8
br label %look

look:
%looks = phi i64 [{PATIENCE}, %entry], [%renewed, %work], [%fewer, %idle], [%fewer, %take]
%fewer = sub i64 %looks, 1
%seen = load atomic i64, ptr %desk monotonic, align 8
%is_posted = icmp eq i64 %seen, {_POSTED}
br i1 %is_posted, label %take, label %idle

idle:
%stays = icmp sgt i64 %fewer, 0
br i1 %stays, label %look, label %leave

take:
%claim = cmpxchg ptr %desk, i64 {_POSTED}, i64 {_TAKEN} acquire monotonic
%is_claimed = extractvalue {{i64, i1}} %claim, 1
br i1 %is_claimed, label %work, label %look

work:
%task = load ptr, ptr %task_at
%job = load ptr, ptr %job_at
%part = load i64, ptr %part_at
%parts = load i64, ptr %parts_at
%most = load i64, ptr %most_at
%earned = mul i64 %most, {LOOKS_EARNED}
%sum = add i64 %looks, %earned
%is_over = icmp sgt i64 %sum, {PATIENCE}
%renewed = select i1 %is_over, i64 {PATIENCE}, i64 %sum
call void %task(ptr %job, i64 %part, i64 %parts)
store atomic i64 {_EMPTY}, ptr %desk release, align 8
br label %look

leave:
store atomic i64 0, ptr %presence monotonic, align 8
ret i64 0
}}
"""
