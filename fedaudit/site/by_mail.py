"""A node that takes its messages from a mailbox, and leaves its replies there."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

from fedaudit.protocol import messages
from fedaudit.protocol.replies import Failure, Reply, Slice
from fedaudit.protocol.wire import decode
from fedaudit.site.durable import DurableNode, decoded
from fedaudit.site.standing import Stage
from fedaudit.transport.letters import Letter, Unreadable
from fedaudit.transport.mailbox import NodeMailbox, appearance

POLL_SECONDS = 1.0


def serve_by_mail(node: DurableNode, folder: Path, say: Callable[[str], None], once: bool) -> None:
    """Answer the coordinator's letters until the run ends, or only the present one. Raises if the node fails."""
    mailbox = NodeMailbox(folder, node.site, node.key)
    looked_at = None
    while not node.done:
        files = appearance(mailbox.incoming), appearance(mailbox.outgoing)
        if files != looked_at:
            say(_answer_present_letter(node, mailbox, once))
            looked_at = files[0], appearance(mailbox.outgoing)
        if once:
            break
        if not node.done:
            time.sleep(POLL_SECONDS)
    if node.error:
        raise node.error


def _answer_present_letter(node: DurableNode, mailbox: NodeMailbox, once: bool) -> str:
    """Answer the letter in the mailbox if it needs an answer, and return a sentence on what was done."""
    try:
        letter = mailbox.collect()
    except Unreadable as refusal:
        return f"Ignored {mailbox.incoming}: it {refusal}."
    if letter is None:
        return f"There is no letter {mailbox.incoming} yet."
    # A greeting is answered in any case, so that the coordinator learns that this node has an old invitation.
    if letter.header.study != node.study.digest and not _is_greeting(letter):
        return f"Ignored {mailbox.incoming}: it belongs to another study, or to another version of this one."
    standing = node.standing.content
    if letter.header.stamp < standing.latest_letter:
        return f"Ignored {mailbox.incoming}: it is older than the last letter that this node has answered."
    if letter.header.stamp == standing.latest_letter:
        if not once and node.stage in (Stage.OVER, Stage.FAILED):
            return f"{mailbox.incoming} has ended the last run. Waiting for the next."
        if mailbox.has_answer_to(letter):
            return f"{mailbox.incoming} is answered already, in {mailbox.outgoing}."

    replies = _replies_to(node, letter.messages)
    # A letter at which the node has failed is tried again, since the operator may have mended the cause.
    is_settled = node.is_dismissed or not node.error
    if replies or is_settled:
        mailbox.answer(letter, replies)
    if is_settled:
        standing.latest_letter = letter.header.stamp
        node.standing.save()
    if node.is_dismissed:
        return "That was the run's last letter. Nothing need be carried back."
    return f"Wrote {mailbox.outgoing}." if replies else "Nothing was written."


def _is_greeting(letter: Letter) -> bool:
    return [type(decoded(data)) for data in letter.messages] == [messages.Greeting]


def _replies_to(node: DurableNode, received: Sequence[bytes]) -> list[bytes]:
    """The reply to each message, and then all further slices of the last. They end at a failure."""
    replies: list[bytes] = []
    due = list(received)
    while len(replies) < len(due):
        data = node.handle(due[len(replies)])
        if not data:
            break
        replies.append(data)
        reply = decode(Reply, data).root
        if isinstance(reply, Failure):
            break
        if isinstance(reply, Slice) and reply.more and len(replies) == len(due):
            due.append(messages.more(messages.digest(received[-1]), len(due) - len(received) + 1))
    return replies
