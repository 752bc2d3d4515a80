import pytest

from spark_cmdi.runtime.secrets import redact, redact_all, remember_secrets


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("s3a://AKIA:se/cr+et@bucket/in", "s3a://***@bucket/in"),
        ("read ftp://ann:p@ss@host/a failed", "read ftp://***@host/a failed"),
        ("https://ghp123@host/repo", "https://***@host/repo"),
        ("spark.hadoop.fs.s3a.secret.key=two words; more", "spark.hadoop.fs.s3a.secret.key=***"),
        ("spark.hadoop.fs.azure.account.key.a.blob.net=abc==", "spark.hadoop.fs.azure.account.key.a.blob.net=***"),
        ("spark.executorEnv.AWS_SESSION_TOKEN=abc", "spark.executorEnv.AWS_SESSION_TOKEN=***"),
        ("spark.x.url=jdbc:pg://h/db?password=abc&ssl=1", "spark.x.url=jdbc:pg://h/db?password=***&ssl=1"),
        ("https://h/a.csv?sv=1&sig=abc%3D", "https://h/a.csv?sv=1&sig=***"),
        ("https://h/a?X-Amz-Signature=abc&x=1", "https://h/a?X-Amz-Signature=***&x=1"),
        (
            "spark.driver.extraJavaOptions=-Ddb.password=abc -Da=b",
            "spark.driver.extraJavaOptions=-Ddb.password=*** -Da=b",
        ),
    ],
)
def test_secrets_are_masked(text, expected):
    assert redact(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "abfss://container@account.dfs.core.windows.net/in",
        "hdfs://namenode:8020/users/ann@example.org/in",
        "spark.driver.memory=4g",
        "spark.hadoop.fs.s3a.aws.credentials.provider=org.Simple",
        "/lake/day=2026-01-01",
    ],
)
def test_other_text_is_kept(text):
    assert redact(text) == text


def test_a_known_secret_is_masked_on_its_own_and_at_any_depth():
    remember_secrets({"spark.my.password": "correct horse", "spark.app.name": "nightly zones"})
    said = {"errors": ["nightly zones: 'correct horse' was refused"], "rows": 3}
    assert redact_all(said) == {"errors": ["nightly zones: '***' was refused"], "rows": 3}
