"""The privacy card: what a model guarantees, to whom, and what that leaves out."""

from typing import Self

from pydantic import Field, JsonValue, model_validator

from reticent.store.documents import Document


class PrivacyCard(Document):
    """The content of `privacy.json`. A null epsilon means that there is no guarantee."""

    stage: str
    epsilon: float | None = Field(ge=0)
    delta: float | None = Field(default=None, ge=0, lt=1)
    unit: str | None = None
    adjacency: str | None = None
    replacement_epsilon: float | None = Field(default=None, ge=0)
    mechanism: str | None = None
    sampling: str | None = None
    public: tuple[str, ...] = ()
    caveats: tuple[str, ...] = ()
    details: dict[str, JsonValue] = Field(default_factory=dict)
    earlier_stages: tuple["PrivacyCard", ...] = ()

    @model_validator(mode="after")
    def _guarantee_is_whole(self) -> Self:
        terms = ("delta", "unit", "adjacency", "mechanism", "sampling")
        absent = [term for term in terms if getattr(self, term) is None]
        if self.epsilon is not None and absent:
            raise ValueError(f"an epsilon means nothing without its {', '.join(absent)}")
        return self
