"""The rule for secrets: what it hides, what it leaves alone, and how long it takes."""

import json
import re
import time
from hashlib import sha256
from urllib.parse import quote_plus

import pytest

from cupola.core import redaction
from cupola.core.record import RunRecord
from cupola.core.redaction import HIDDEN, redact, redact_setting, remember_secrets
from cupola.tracking.store import TrackingStore


@pytest.fixture(autouse=True)
def no_known_secrets(monkeypatch):
    monkeypatch.setattr(redaction, "_known_secrets", {})


# What is between « and » must be hidden, and nothing else.
MARKED = r"""
at postgresql://me:«pw»@host/db.
https://me:«p/w@d»@host:1
redis://:«12345»@cache:6379/0
postgresql://me@server:«pw»@host/db?owner=a@b.example
https://«t0ken»@git.example/repo and https://«t0ken»:@git.example
postgresql://host/db?user=me&password=«pw»&x=1
https://a.example/c?sv=1&sig=«a%2Bb%3D»&se=2 failed
https://b.example/k?X-Amz-Signature=«ab12»&X-Amz-Security-Token=«cd»&X-Amz-Expires=60
https://b.example/k?Expires=1&Signature=«ab~12»
["https://c.example/v1?api-key=«abc»","https://maps.example/?key=«x7Gh2kLp9Qw»"]
host=db user=me password=«a&b;c» dbname=shop
host=db password = '«two words»' dbname=shop
jdbc:sqlserver://db:1433;user=me;password=«pw»;encrypt=true
jdbc:oracle:thin:scott/«tiger»@db:1521/shop
Driver={ODBC 18};Uid=me;PWD={«a;b»};Encrypt=yes
Server=db;Password=«two words»;User Id=me
mssql+pyodbc:///?odbc_connect=UID%3Dme%3BPWD%3D«pw»%3BEncrypt%3Dyes
AccountName=shop;AccountKey=«ab+/cd==»;EndpointSuffix=example
Authorization: Bearer «abc.def»
curl -H "Authorization: Basic «bWU6cHc=»" https://a.example
Cookie: «a=1; b=2»
X-Api-Key: «abc» was refused
{'Authorization': '«Bearer abc»', 'Accept': 'text/csv'}
{"user": "me", "clientSecret": "«a\"b»", "max_tokens": 5}
"{\"password\": \"«pw»\"}"
DB_PASSWORD: str = "«pw»"
connect(user="me", pwd="«pw»", port=1)
Settings(user=me, token=«abc», port=1)
reader.option("user", "me").option("password", "«pw»").load()
os.environ["PGPASSWORD"] = "«pw»"
Command '['tool', '--password', '«pw»']' failed; tool --api-key «abc» --quiet
-Djavax.net.ssl.keyStorePassword=«pw» -Dmode=fast
CREATE USER me PASSWORD '«pw»'
got token: «abc123xyz»
https://a.example/api?code=«x7Gh2kLp9Qwabcdef==»&n=1 https://a.example/?code=DE
{"user": "me", "auth": [«"me", "pw"»], "port": 1}
requests.get(url, auth=(«'me', 'pw'»), timeout=1)
"""

ORDINARY = """
https://example.com/@name/posts https://example.com:8080/@name?keyword=shoes&key=customer_id
https://example.com/find?email=a@b.example&monkey=1&tokenizer=bert&page_token=2&author=me
abfss://container@account.dfs.example/path ssh://git@git.example/repo postgresql://me@db/shop
sqlite:////home/me@work/mlflow.db models:/shop.model@champion http://[::1]:80/a@b
["http://a.example:80","b@c.example"] ["http://a.example","b:c@d.example"]
max_tokens=100, primary_key=id, key=customer_id, tokenizer=bert, pad_token='[PAD]', passes=3
order_key='9f8a7b6c5d4e', password_length=12, secret_name=shop, use_token=yes, pass=2
Unexpected token: comma. The column 'password' is missing; token: 3 unseen categories
/raw/credentials: rows 10; password authentication failed; Bearer authentication is required
token = get_token(); password=os.environ["PW"]; if password == other; password=None
select("password", "age") sk-learn-is-a-library-for-models
"""


@pytest.mark.parametrize("marked", MARKED.strip().splitlines())
def test_a_secret_is_replaced_by_a_mark(marked):
    expected = re.sub("«.*?»", HIDDEN, marked)
    assert redact(re.sub("[«»]", "", marked)) == expected
    assert redact(expected) == expected


@pytest.mark.parametrize("text", ORDINARY.strip().splitlines())
def test_ordinary_text_is_left_alone(text):
    assert redact(text) == text


@pytest.mark.parametrize("kind", ["PRIVATE KEY", "RSA PRIVATE KEY"])
@pytest.mark.parametrize("newline", ["\n", r"\n", " "])
def test_a_private_key_is_hidden_whole(kind, newline):
    key = newline.join([f"-----BEGIN {kind}-----", "Qq+/" * 16, "Qq+/", f"-----END {kind}-----"])
    hidden = redact(f"bad key {key}\nin line 3")
    assert "Qq" not in hidden
    assert hidden.endswith(f"-----END {kind}-----\nin line 3")


def test_settings_are_judged_by_name():
    secret = """pwd db_password PGPASSWORD private_key authorization apiKey HF_TOKEN api_token_prod
        PGPASS api_keys
        DB_PASS client_secret spark.hadoop.fs.s3a.secret.key fs.azure.account.key.shop"""
    ordinary = """max_tokens primary_key key tokenizer keyword eos_token password_file author monkey
        fs.s3a.aws.credentials.provider authorization_amount first_pass token_count passenger"""
    assert [name for name in secret.split() if redact_setting(name, "value") != HIDDEN] == []
    assert [name for name in ordinary.split() if redact_setting(name, "value") != "value"] == []
    assert redact_setting("stripe_key", "x7Gh2kLp9Qw") == HIDDEN
    assert redact_setting("customer_key", "customer_id") == "customer_id"
    assert [redact_setting("secret", value) for value in (True, "", 1234)] == [True, "", HIDDEN]
    assert redact_setting("db", [{"password": "pw", "port": 1}]) == [
        {"password": HIDDEN, "port": 1}
    ]


def test_remembered_values_are_hidden_wherever_they_occur(tmp_path):
    ordinary = {
        "PWD": "/home/me/gone",
        "GOOGLE_APPLICATION_CREDENTIALS": "keys/service.json",
        "SSH_PRIVATE_KEY": str(tmp_path),
        "USE_SECRET": "true",
        "POSTGRES_PASSWORD": "postgres",
    }
    remember_secrets(ordinary | {"URL": "postgresql://me:p%40ss-w0rd@db", "TOKEN": "swordfish"})
    remember_secrets({"signing_key": "first-line-of-the-key\nsecond-line-of-the-key"})
    assert redact(" ".join(ordinary.values())) == " ".join(ordinary.values())
    assert redact("p@ss-w0rd, swordfish, swordfishing") == "(hidden), (hidden), swordfishing"
    assert redact("second-line-of-the-key") == HIDDEN


def test_a_remembered_value_is_hidden_when_encoded_or_taken_from_a_list():
    remember_secrets({"DB_PASSWORD": (password := "é a/b-1"), "api_keys": "key-one1,key-two2"})
    remember_secrets({"config": json.dumps({"auth": ["someone", "x7Gh2kLp"]})})
    forms = [quote_plus(password), json.dumps(password)[1:-1], "key-two2", "x7Gh2kLp"]
    assert list(map(redact, [*forms, "someone"])) == [HIDDEN] * 4 + ["someone"]
    assert redact_setting("config", {"auth": ["me", "pw"], "pass": [1]}) == {
        "auth": [HIDDEN, HIDDEN],
        "pass": [1],
    }


def test_a_record_keeps_column_names_that_are_spelt_like_a_password():
    remember_secrets({"PGPASSWORD": "churned"})
    record = RunRecord(params={"label": "churned", "login": "churned"})
    assert record.params == {"label": "churned", "login": HIDDEN}


@pytest.mark.parametrize(
    "piece",
    [
        '"https://a.example/1",',
        "a://b:",
        "pwd={",
        "pwd=['",
        "?key=",
        "token: ",
        "a",
        " ",
        "-",
        ";pwd=",
        "eyJ-",
    ],
)
def test_time_is_linear(piece):
    text = piece * (200_000 // len(piece))
    started = time.process_time()
    redact(text)
    assert time.process_time() - started < 2


def test_a_store_keeps_the_key_that_catalogs_hold(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "postgresql://me:pw@db/mlflow?password=pw")
    store = TrackingStore.for_workspace(tmp_path)
    assert store.key == sha256(b"postgresql://db/mlflow?").hexdigest()
    assert str(store) == "postgresql://me:(hidden)@db/mlflow?password=(hidden)"
