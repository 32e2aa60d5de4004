"""Secrets stay out in the forms that pytest prints, and tests keep their names. All secrets are made up."""

import json
import time

import pytest

from flaky_numeric.masking import Masker, secrets_in

RANDOM = "Zk81pQ7vLm3Xw9Rt5Yb2Nc6Hd4Jf0Gs"
SECRETS = [
    RANDOM,
    f"/{RANDOM[::-1]}+=",
    "brisk-walnut-oyster-fjord",
    "pa\\ss'wö\"rd\t-1923",
    "hunter2hunter2",
]
PRINTING = """
    import json, os, unittest
    import pytest

    S = os.environ["MY_TOKEN"]
    LONG = "-" * 60
    PAIRS = [
        (S, LONG), (S, S[:-1] + "~"), (S, "~" + S[1:]), (S, S[:5] + "~" + S[6:]), (LONG + S, LONG + S + "~"),
        ("~" + S * 4, "^" + S * 4), (S.encode() * 5, b""), ({"key": S}, {"key": 1}), ([S], []),
        (json.dumps({"key": S}), "{}"), (f"a\\n{S}\\nb", "a\\nb"),
        *(("~" * n + S + LONG, "") for n in range(9)),
    ]

    @pytest.mark.parametrize("index", range(len(PAIRS)))
    def test_equal(index):
        left, right = PAIRS[index]
        assert left == right

    def test_unittest():
        unittest.TestCase().assertEqual(S * 9, "~" + S * 9)
    """


def leaked(secret, text, length):
    return {piece for at in range(len(secret) - length + 1) if (piece := secret[at : at + length]) in text}


@pytest.mark.parametrize(("secret", "verbosity"), [(RANDOM, "-q"), (SECRETS[2], "-q"), (SECRETS[3], "-vv")])
def test_what_pytest_prints_of_a_secret_is_hidden(project, secret, verbosity):
    project.environment["MY_TOKEN"] = secret
    printed = project.write({"test_a.py": PRINTING}).pytest(verbosity).stdout
    assert leaked(secret, printed, 6)
    assert not leaked(secret, Masker(secrets_in(project.environment)).hide(printed), 5)


@pytest.mark.parametrize("secret", SECRETS)
def test_a_secret_is_hidden_at_any_cut_and_however_it_is_escaped(secret):
    hide = Masker([secret]).hide
    for form in (secret, repr(secret), json.dumps(secret), repr(secret.encode()), repr(json.dumps(secret))):
        assert not leaked(secret, hide(f"got {form} here"), 3)
    escaped = repr(secret)[1:-1]
    for head in range(1, len(escaped)):
        for tail in range(max(1, 4 - head), len(escaped) - head):
            assert hide(f"'{escaped[:head]}...{escaped[-tail:]}' == 1") == "'***...***' == 1"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (f"'ghs_1234_eyJ{RANDOM}.eyJ{RANDOM}.a-b_{RANDOM}'.", "'***'."),
        (f"'a\\nghp_{RANDOM}'", "'a\\n***'"),
        ("'ghp_Zk81pQ7v...Hd4Jf0Gs' == 1", "'***' == 1"),
        (f"sk-proj-ab_c-{RANDOM} sk-{RANDOM}12 AKIA{'Z7' * 8}", "*** *** ***"),
        (f"test_a.py::test_a[hf_{RANDOM}]", "test_a.py::test_a[***]"),
        ("test_a.py::test_a[redis://me:Hunter22@db]", "test_a.py::test_a[redis://***@db]"),
        ("-----BEGIN PRIVATE KEY-----\n  - MIIabc\n  - def\n-----END", "***-----END"),
        ("'-----BEGIN PRIVATE KEY-----\\nMIIabc' == 1", "'***' == 1"),
    ],
)
def test_a_well_known_form_is_hidden_and_no_more(text, shown):
    assert Masker([]).hide(text) == shown


def test_a_secret_as_a_parameter_and_a_login_in_any_variable_are_hidden():
    hide = Masker(secrets_in({"A_PASSWORD": "walnutoyster", "DATABASE_URL": "db://app:Fj0rd9@host"})).hide
    assert hide("a.py::test_a[walnutoyster] 'db://app:Fj0r...st'") == "a.py::test_a[***] 'db://***...st'"


@pytest.mark.parametrize(
    "name",
    [
        "test_attn[sq-128-sk-256-causal-True-dtype-bfloat16-heads-8]",
        "test_attn[sk-test-causal-True-dtype-bfloat16-heads-8]",
        "test_attn[sk-ScaledDotProductAttentionForwardKernel-128x256x64]",
        "test_load[hf_Qwen2VLForConditionalGeneration]",
        "test_scheme[ghs_forward_and_backward_pass-0.5]",
        "test_header[Bearer token-that-has-expired]",
        "test_url[redis://user:pass@localhost]",
        "test_image[oci://model:v1@sha256:ab]",
        "test_postgres_sum",
        "test_flash_attention_forward[flash_attention-alltoall-bfloat16]",
        "test_einsum[flas...ij]",
    ],
)
def test_an_ordinary_test_keeps_its_id(name):
    environment = {
        "POSTGRES_PASSWORD": "postgres",
        "CI_SECRET": "flash_attention_forward_key",
        "MOE_TOKEN_DISPATCHER": "alltoall",
        "PER_TOKEN_SCALES": "bfloat16",
        "GOOGLE_CREDENTIALS": "/work/tests",
    }
    text = f"pytest '/work/tests/test_a.py::{name}'\n- `test_a.py::TestA::{name}` fails"
    assert Masker(secrets_in(environment)).hide(text) == text


@pytest.mark.parametrize(
    "unit",
    ["a", ".", "a.", "test[", "ghs_-", "://a:", "'\n", "-----BEGIN PRIVATE KEY-----", RANDOM[:9] + " "],
)
def test_no_text_takes_long(unit):
    text, started = f"...{unit * (50_000 // len(unit))}`", time.process_time()
    Masker([RANDOM, "a" * 40 + "b"]).hide(text)
    assert time.process_time() - started < 2
