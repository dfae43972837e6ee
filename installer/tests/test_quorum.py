import unittest

from ansible.module_utils.bpa_quorum import Member, objection


def cluster(states: str) -> list[Member]:
    """+ is a healthy voter, - a dead one, and l a learner."""
    return [Member(str(n), f"m{n}", f"192.0.2.{n}", state != "l", state != "-") for n, state in enumerate(states)]


class Quorum(unittest.TestCase):
    def test_the_first_member_may_leave(self) -> None:
        for states in ("++", "+++", "-++", "+++-", "++++-", "-+++-", "l+", "++l"):
            with self.subTest(states):
                members = cluster(states)
                self.assertEqual(objection(members, members[0]), "")

    def test_the_first_member_must_stay(self) -> None:
        for states, words in {"+": "last", "+l": "last", "++-": "m2", "+++--": "m3, m4", "++-l": "m2"}.items():
            with self.subTest(states):
                members = cluster(states)
                self.assertIn(words, objection(members, members[0]))
