"""An event that was measured outside dpaudit, and exists only as text."""

from dpaudit.events.event import Event


class Statement(Event, frozen=True, tag="statement"):
    text: str

    def __str__(self) -> str:
        return self.text
