"""What a column's name says about its cells. The vocabulary is mainly English.

A name is evidence only together with the values: "phone" may contain yes and no.
"""

import re
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Self


def _compile_words(alternatives: str) -> re.Pattern[str]:
    """Compile a pattern that finds one of `alternatives` as whole words of a split name."""
    return re.compile(rf"\b({alternatives})\b")


#: The roles of people, as alternatives of a regular expression.
PERSON_WORDS = (
    "person|patient|pat|pt|customer|cust|client|user|subject|subj|participant|respondent|member"
    "|employee|emp|staff|student|pupil|child|mother|father|spouse|household|hh|family|owner|author"
    "|doctor|physician|nurse|teacher|driver|guest|passenger|donor|applicant|tenant|buyer|seller"
    "|sales ?(person|man|woman)|rep|agent|manager|contact|holder|sender|recipient|player|worker"
    "|surgeon|clinician|therapist|attending|interviewer|enumerator|guardian|parent|kin|carer|gp"
    "|caregiver|supervisor|cashier|clerk|technician|assignee|attendee|beneficiary|payee|resident"
    "|individual|candidate|voter|subscriber|borrower|claimant|insured|volunteer|visitor|shopper"
    "|consultant|dentist|midwife|pharmacist|inspector|reviewer|rater|instructor|athlete|courier"
    "|kunden?|mitarbeiter|patienten|cliente|paciente|paziente"
)
_NUMBER_SUFFIX = "id|no|nr|num|number|nummer|key|code|ref|reference"
_CONTACT = "(tele|cell|mobile)?phone|mobile|cell|tel|fax|telefono?|whatsapp|e ?mail|login"
_NATIONAL_NUMBER = (
    "ssn|nino|nhs|mrn|iban|passport|social security|codice fiscale|cpf|dni|bsn|aadhaar|medicare"
    "|medicaid|nric|npi|pesel|nif|cnp|curp|personnummer|matricola"
)
#: Documents and records that belong to one person.
_RECORD = (
    "account|acct|card|national|tax|insurance|policy|licen[cs]e|record|badge|loyalty|membership"
    "|registration|reg|claim|loan|booking|reservation|ticket|case|chart|study|screening|roll"
    "|enroll?ment|encounter|admission|identity|identification|order|invoice|transaction"
)

_CONTACT_NAME = _compile_words(_CONTACT)
_IDENTIFIER_NAME = _compile_words(
    rf"{_CONTACT}|{_NATIONAL_NUMBER}|user ?name|uuid|guid|usubjid|imei|password|api key"
    r"|(licen[cs]e|number) ?plate|hospital (no|nr|num|number)"
    rf"|({PERSON_WORDS}|{_RECORD}) ?({_NUMBER_SUFFIX})|id ({PERSON_WORDS}|no|number|card)"
    r"|^(id|pid|uid|account|subject|patient|participant)$"
)
_POSSIBLE_IDENTIFIER_NAME = _compile_words(
    rf"({PERSON_WORDS}|{_RECORD}|plate|vehicle|vin|targa|kennzeichen|sin|tin|ein|pan|pin|token"
    r"|cookie|handle|twitter|instagram)$"
)
_PERSON_NAME = _compile_words(
    r"(first|last|given|family|middle|maiden|full|sur|fore|nick|f|l|vor|nach|your"
    rf"|{PERSON_WORDS}) ?name|initials|cognome|apellidos?|pr[eé]nom|n\w+ completo"
    r"|名前|氏名|姓名|이름|имя|фамилия|фио"
)
_GENERIC_NAME = "^(name|nome|nom|nombre|naam)$"
_POSSIBLE_PERSON = _compile_words(
    rf"{_GENERIC_NAME}|({PERSON_WORDS}|by|(bill|ship|sold|assigned) to)s?$"
)
#: The excluded words have other meanings, such as a school subject or a botanical family.
_PERSON = _compile_words(
    rf"^(?!subj|family|agent|driver|parent|contact|household|mother|father)({PERSON_WORDS})$"
    r"|\w+ed (by|to)$"
)
_ROLE = re.compile(PERSON_WORDS)
_LOGIN_NAME = _compile_words("user ?name|login|password")
_ADDRESS_NAME = _compile_words(r"(address|addr|street|e ?mail)( line)?( \d)?$")
_BIRTH_NAME = re.compile(r"birth|born|\bdob\b|\bd o b\b|nascit|nascim|naissance|nacim|geb[ou]")
_PRODUCT_NAME = _compile_words(
    "product|sku|item|article|part|ean|upc|gtin|isbn|asin|barcode|zip|postal|brand|material"
    "|catalog(ue)?|ndc|model|stock|country|city|month"
)
_PERSONAL_SUFFIX = _compile_words(
    rf"({_CONTACT}|address|({PERSON_WORDS})( ?(name|{_NUMBER_SUFFIX}))?)$"
)
_QUANTITY_NAME = _compile_words(
    r"\w*time\w*|(?!candidate)\w*date|ts|epoch|amount|total|sum|count|value|price|cost|revenue"
    r"|sales|income|salary|budget|gross|gdp|pop|population|volume|size|bytes|balance|calls|minutes"
    r"|charges?|age|length|years?|usage|bill|spend|rate|score|cap|turnover|profit|assets|debt"
    r"|worth|reading|energy|k?wh|hz|frequency|area|distance|views|per"
)
_ACCOUNT_SUFFIX = re.compile(r"(?<!per )\b(account|acct)$")
_COMMENT_NAME = _compile_words("notes?|comments?|remarks?|feedback|memo|specify|free ?text")
_POSITIVE_NAME = _compile_words(
    r"bmi|body mass|blood ?pressure|[sd]?bps?|\w*bps|systolic|diastolic|glucose|chol\w*|pulse"
    r"|heart ?rate|height|weight|h(a?emoglo)?b(in)?|creatinine|sodium|year( built)?$"
)
_AMOUNT_NAME = _compile_words(
    r"amount|total|sum|count|price|cost|fee|revenue|sales|income|salary|wage|pay\w*|earn\w*|gain"
    r"|loss|bonus|tax|rent|spend\w*|charges?|balance|hours|minutes|days|weeks|duration|dose"
    r"|quantity|qty|units|orders|speed|rpm|power|current|volt\w*|flow|output|load|score|grade|mark"
)


def split_name(name: Hashable) -> str:
    """Convert a column name in any letter case convention to lowercase words."""
    separated = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Za-z])(?=\d)", " ", str(name))
    return " ".join(re.findall(r"[^\W_]+", separated.lower()))


@dataclass(frozen=True)
class NameSemantics:
    """The meanings that a column name has. `words` is the result of `split_name`."""

    words: str

    @classmethod
    def from_name(cls, name: Hashable) -> Self:
        """Interpret the column `name`."""
        return cls(split_name(name))

    def _has_match(self, pattern: re.Pattern[str]) -> bool:
        return pattern.search(self.words) is not None

    @property
    def is_product(self) -> bool:
        """Whether the cells are products or places, whose codes and names are levels."""
        return self._has_match(_PRODUCT_NAME) and not self._has_match(_PERSONAL_SUFFIX)

    @property
    def is_quantity(self) -> bool:
        """Whether the cells are measured or counted, as under "revenue"."""
        return self._has_match(_QUANTITY_NAME) and not self._has_match(_ACCOUNT_SUFFIX)

    @property
    def is_identifier(self) -> bool:
        """Whether the head noun is an identifier: in "daytime_phone", but not in "phone_bill"."""
        match = _IDENTIFIER_NAME.search(self.words)
        return match is not None and not _QUANTITY_NAME.search(self.words, match.end())

    @property
    def may_be_identifier(self) -> bool:
        """Whether long codes would identify people, as under "plate" or "customer"."""
        return self._has_match(_POSSIBLE_IDENTIFIER_NAME) and not self.is_quantity

    @property
    def is_contact(self) -> bool:
        """Whether the name is a means of contact, under which short integers are counts."""
        return self._has_match(_CONTACT_NAME)

    @property
    def is_address(self) -> bool:
        """Whether the head noun is a street or e-mail address."""
        return self._has_match(_ADDRESS_NAME)

    @property
    def is_login(self) -> bool:
        """Whether the cells are credentials."""
        return self._has_match(_LOGIN_NAME)

    @property
    def is_person_name(self) -> bool:
        """Whether the cells are names of people, as under "last_name"."""
        return self._has_match(_PERSON_NAME)

    @property
    def is_person(self) -> bool:
        """Whether many distinct labels would be people, as under "surgeon" or "created_by"."""
        return self._has_match(_PERSON)

    @property
    def is_role(self) -> bool:
        """Whether the whole name can be the role of a person, as "family" and "driver" can."""
        return _ROLE.fullmatch(self.words) is not None

    @property
    def may_be_person(self) -> bool:
        """Whether the cells can be people, as under "name" or "product_manager"."""
        return self._has_match(_POSSIBLE_PERSON)

    @property
    def is_generic_name(self) -> bool:
        """Whether the whole name is a word for "name"."""
        return re.match(_GENERIC_NAME, self.words) is not None

    @property
    def is_birth(self) -> bool:
        """Whether dates would be dates of birth."""
        return self._has_match(_BIRTH_NAME)

    @property
    def is_comment(self) -> bool:
        """Whether the cells are free text, as under "notes"."""
        return self._has_match(_COMMENT_NAME)

    @property
    def is_positive(self) -> bool:
        """Whether the cells are a measurement that cannot be 0, as under "bmi"."""
        return self._has_match(_POSITIVE_NAME) and not self.is_amount

    @property
    def is_amount(self) -> bool:
        """Whether the cells are an amount of which 0 is a valid value, as under "salary"."""
        return self._has_match(_AMOUNT_NAME)
