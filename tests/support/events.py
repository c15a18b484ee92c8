class Events(list):
    """What a run emitted. Pass its `append` as the listener."""

    def of(self, type):
        return [event for event in self if event.type == type]

    @property
    def notices(self):
        return "\n".join(event.text for event in self.of("notice"))
