"""Tests that secrets are masked as pytest prints them, and that names survive. All secrets are made up."""

import base64
import hashlib
import json
import time

import pytest

from flaky_numeric.masking.environment import secrets_in
from flaky_numeric.masking.masker import Masker
from flaky_numeric.model.report import Report
from flaky_numeric.report.secrets import Secrets
from support.samples import bug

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
    assert not leaked(secret, Masker([project.environment]).hide(printed), 5)


@pytest.mark.parametrize("secret", SECRETS)
def test_a_secret_is_hidden_at_any_cut_and_however_it_is_escaped(secret):
    hide = Masker([{"ANY": secret}]).hide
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


@pytest.mark.parametrize(
    "name",
    ["PYTEST_ADDOPTS", "INPUT_PYTEST_ARGS", "INPUT_BASE_SETUP", "INPUT_LAUNCHER", "CFLAGS", "XLA_FLAGS"],
)
@pytest.mark.parametrize(
    ("options", "secret"),
    [
        ("-q --api-key={}", "walnutoyster"),
        ("--password '{}' -q", "brisk walnut oyster"),
        ("env HF_TOKEN={} make", "walnutoyster"),
        ("login -p {}", RANDOM),
    ],
)
def test_a_secret_among_options_is_hidden(name, options, secret):
    assert Masker([{name: options.format(secret)}]).hide_in_name(f"401 for {secret}") == "401 for ***"


def test_the_other_options_stay():
    options = (
        "--tokenizer=sentencepiece --auth --maxfail=10 --credentials=/etc/ci/login.json --token $HF_TOKEN "
        "-I/tmp/build-a81kd0Qz7Lm/include tests/test_a.py::test_a[b2h4s8d16]"
    )
    assert Masker([{"INPUT_PYTEST_ARGS": options}]).hide(options) == options


def test_a_secret_as_a_parameter_and_a_login_in_any_variable_are_hidden():
    hide = Masker([{"DB_PASS": "Walnut!9x", "PYTEST_ADDOPTS": "--db=db://app:Fj0rd9@host"}]).hide_in_name
    assert hide("a.py::test_a[Walnut!9x] 'db://app:Fj0r...st'") == "a.py::test_a[***] 'db://***...st'"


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
    assert Masker([environment]).hide(text) == text


@pytest.mark.parametrize(
    "unit",
    [
        "a",
        ".",
        "a.",
        "test[",
        "ghs_-",
        "://a:",
        "'\n",
        "-----BEGIN PRIVATE KEY-----",
        RANDOM[:9] + " ",
        "Authorization: ",
        'Authorization: a="',
        " ",
        "1.",
        "/a",
    ],
)
def test_no_text_takes_long(unit):
    text, started = f"...{unit * (50_000 // len(unit))}`", time.process_time()
    Masker(known=[RANDOM, "a" * 40 + "b"]).hide(text)
    assert time.process_time() - started < 2


def test_a_large_environment_takes_no_longer():
    keys = [hashlib.sha1(bytes(size)).hexdigest() for size in range(1_000)]
    masker, started = Masker([{f"V{at}": key for at, key in enumerate(keys)}]), time.process_time()
    assert set(masker.hide(" ".join(f"{key[:20]} {key}" for key in keys * 2)).split()) == {"***"}
    assert time.process_time() - started < 3


@pytest.mark.parametrize(
    "value",
    [
        "k9f2a71c0de44b5a8", "walnutoyster", "correct horse battery", "83920174", "4111-1111-1111-1111",
        "550e8400-e29b-41d4-a716-446655440000", "a94a8fe5ccb19ba61c4c0873d391e987982fbbd3", "/x9!kQ2#zz",
        "https://hooks.example.invalid/services/T0/B0/Wq7Lk2Pz9RtY", "wJalrXUtnFEMI/K7MDENG/bPxRfiCY",
        '{"user": "ci", "key": "Zx81mmQp44Lr"}',
    ],
)  # fmt: skip
@pytest.mark.parametrize(
    "name", ["ANYTHING", "GITHUB_APP", "RUNNER_JOIN", "NVIDIA_API", "INPUT_GITHUB_TOKEN"]
)
def test_a_value_is_hidden_whatever_its_name(name, value):
    hidden = Masker([{name: value}]).hide(f"ConnectionError: 401 for {value}.")
    assert hidden.replace("https://", "") == "ConnectionError: 401 for ***."


def test_a_runner_and_a_container_have_no_secret_of_their_own():
    commit = "a94a8fe5ccb19ba61c4c0873d391e987982fbbd3"
    assert not secrets_in(
        {
            "GITHUB_SHA": commit, "TESTED": commit, "BASE_COMMIT": commit[::-1],
            "GITHUB_HEAD_REF": "fix-tolerance", "TARGET_BRANCH": "release-next", "GITHUB_JOB": "gpu-tests",
            "GITHUB_ENV": "/home/runner/work/_temp/_runner_file_commands/set_env_9f8c1a2b-77aa-4c1d",
            "GITHUB_SERVER_URL": "https://github.com", "NV_LIBCUBLAS_PACKAGE": "libcublas-12-4=12.4.5.8-1",
            "NVIDIA_REQUIRE_CUDA": "cuda>=12.4 brand=tesla,driver>=470", "NCCL_VERSION": "2.21.5-1+cuda12.4",
            "NVIDIA_DRIVER_CAPABILITIES": "compute,utility", "PKG_CONFIG_PATH": "/opt/a/lib:/opt/b/lib:",
            "XLA_FLAGS": "--xla_gpu_deterministic_ops=true", "DTYPE": "torch.float8_e4m3fn",
            "GPU": "NVIDIA H100 80GB HBM3", "TOLERANCE": "0.000125", "ELEMENTS": "16777216",
            "INPUT_FAIL_ON": "introduced", "SEED": "20240131", "DATA": "tests/data",
            "GITHUB_RUN_ID": "17283940561",
        }
    )  # fmt: skip


def test_words_are_hidden_in_what_a_test_printed_and_in_nothing_that_must_work():
    test, commit = "tests/attention/test_a.py::test_a[flash_attention]", "a94a8fe5ccb19ba61c4c" * 2
    words = {"MODE": "regression", "SUITE": "attention", "BACKEND": "flash_attention", "BUILD": commit}
    secrets = Secrets([words | {"OPTIONS": "--backend flash_attention", "DB_PASS": "walnutoyster"}])
    kept = {
        "test": test,
        "verdict": "regression",
        "repro": f"pytest --backend flash_attention '{test}'",
        "patch": "+    run('flash_attention', 'attention')\n",
    }

    def report(password):
        message = f"{password}: /src/attention/kernel.cu, flash_attention_forward and {test}"
        finding = bug(**kept, message=message, notes=(f"A regression gave `401 for {password}`.",))
        return Report(findings=(finding,), commit=commit, job="attention")

    assert secrets.hide_in(report("walnutoyster")) == report("***")


def test_a_figure_is_not_taken_for_a_piece_of_a_secret():
    text = "E   - 0.1234567890\nassert tensor([0.1234...7890]) < 1.83920174"
    assert Masker([{"A": "Qw3rTy1234567890", "B": "83920174"}]).hide(text) == text


@pytest.mark.parametrize("user", ["", "c:", "ci:"])
def test_a_secret_is_hidden_in_base64(user):
    encoded = base64.b64encode(f"{user}{RANDOM}".encode()).decode()
    assert not leaked(encoded, Masker([{"A": RANDOM}]).hide(f"got {encoded}"), 9)


@pytest.mark.parametrize(
    "value",
    [
        "Basic dTpw", "token walnutoyster", "ApiKey Zx81mmQp==", "SSWS 00walnut-oyster", "walnutoyster",
        'Digest username="ci", nonce="walnut", response="oyster"',
        "AWS4-HMAC-SHA256 Credential=walnut/2024, Signature=oyster",
    ],
)  # fmt: skip
@pytest.mark.parametrize(
    "printed",
    [
        lambda value: f"GET /\r\nAuthorization: {value}\r\nAccept: json",
        lambda value: repr(f"proxy-authorization: {value}\r\nAccept: json".encode()),
        lambda value: str({"Authorization": value, "Accept": "json"}),
        lambda value: repr(json.dumps(json.dumps({"Proxy-Authorization": [value], "Accept": "json"}))),
        lambda value: str([(b"authorization", value.encode()), (b"Accept", b"json")]),
        lambda value: f"curl -H 'Authorization: {value}' -H 'Accept: json'",
        lambda value: f"assert headers['Authorization'] == {value!r}\nAccept: json",
        lambda value: f"HTTP_AUTHORIZATION={value}\nAccept: json",
    ],
)
def test_the_credentials_of_a_header_are_hidden(value, printed):
    hidden = Masker().hide(printed(value))
    assert (
        not [part for part in ("dTpw", "walnut", "oyster", "Zx81") if part in hidden] and "Accept" in hidden
    )


@pytest.mark.parametrize(
    "text",
    [
        '{"Authorization": "Basic " + encoded, "Proxy-Authorization": f"Bearer {token}"}',
        '{"Authorization": token}; authorization = sign_in()',
        "test_authorization.py:12: TestAuthorization::test_basic_login",
        "test_a.py::test_header[Authorization: expired token]",
    ],
)
def test_code_and_names_about_headers_stay(text):
    assert Masker().hide(text) == text


def test_a_headers_value_by_itself_is_hidden():
    assert Masker().hide("assert 'Basic Y2k6UXcz...YWJjZA==' == 1") == "assert 'Basic ***' == 1"
