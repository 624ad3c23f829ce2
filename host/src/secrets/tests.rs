use proptest::prelude::*;
use serde_json::json;

use super::*;

fn masked(text: &str) -> String {
    let mut secrets = Secrets::default();
    secrets.learn("", text);
    secrets.mask(text).into_owned()
}

#[test]
fn names_are_judged_by_their_words() {
    for name in
        ["HF_TOKEN", "WANDB_API_KEY", "AWS_ACCESS_KEY_ID", "PGPASSWORD", "apiKey", "--db-pass"]
    {
        assert!(is_secret_name(name), "{name}");
    }
    for name in
        ["max_tokens", "tokenizer", "pad_token", "sort_key", "KEYRING", "TOKEN_FILE", "PATH", "key"]
    {
        assert!(!is_secret_name(name), "{name}");
    }
}

#[test]
fn a_dictionarys_key_is_no_secret() {
    for word in ["dataset_key=train", "--monitor-key=val/loss", "CONFIG_KEY=resnet50.large"] {
        assert_eq!(masked(word), word);
    }
    for name in ["api_key", "wandb_key", "secret_key"] {
        assert_eq!(masked(&format!("{name}=4f9a0c77e1")), format!("{name}=***"));
    }
    assert_eq!(masked("api_key=train"), "api_key=***");
}

#[test]
fn json_keeps_its_shape() {
    assert_eq!(masked(r#"{"hf_token": "\"hf_a\"", "n": 3}"#), r#"{"hf_token": "\"***\"", "n": 3}"#);
    assert_eq!(masked(r#"{"password":"p\"\u00e9ss"}"#), r#"{"password":"***"}"#);
    assert_eq!(masked(r#"{"job":"[\"--token\",\"abcd\"]"}"#), r#"{"job":"[\"--token\",\"***\"]"}"#);
    assert_eq!(masked(r#"{"use_auth_token":"True"}"#), r#"{"use_auth_token":"True"}"#);
}

#[test]
fn urls_and_assignments_lose_only_the_secret() {
    assert_eq!(masked("http://me:hunter2@proxy:3128/"), "http://me:***@proxy:3128/");
    assert_eq!(masked("https://h/x?a=1&token=abcd&b=2"), "https://h/x?a=1&token=***&b=2");
    assert_eq!(masked("ZONE: 'a-b'\nAPI_KEY: 'k-123'\n"), "ZONE: 'a-b'\nAPI_KEY: '***'\n");
}

#[test]
fn a_flag_names_the_next_argument() {
    let words = ["--token", "abcd", "--lr", "0.01", "--api-key=wxyz", "--token", "--fast"]
        .map(String::from);
    let mut secrets = Secrets::default();
    secrets.learn_arguments(&words);
    assert_eq!(
        secrets.mask_words(&words).join(" "),
        "--token *** --lr 0.01 --api-key=*** --token --fast"
    );
}

fn knowing(value: &str) -> Secrets {
    let mut secrets = Secrets::default();
    secrets.learn("PASSWORD", value);
    secrets
}

#[test]
fn a_named_value_ends_where_its_syntax_ends_it() {
    for expected in [
        "Server=x;Password=***;Db=y",
        "Password=***;User Id=me;Server=db,1433",
        "Uid=me;PWD=***;",
        "password=*** host=db port=5432",
        "HF_TOKEN=*** python train.py",
        "python train.py --token *** --lr 0.1",
        "curl -H 'Authorization: Bearer ***' example",
        "zone: a\rAPI key: ***\rsize: 2",
        r#"{"job":{"api_key":"***"},"cluster":"#,
        r#"{"job":{"api_key":"***"#,
        r#"{"job":"{\"token\": \"\\\"***\\\"\", \"lr"#,
        r#"{"args": ["--token", "***", "--lr"#,
        "{'token': '***', 'lr': 0.1}",
        "redis://:***@db:6379/0",
    ] {
        for secret in ["k9Xw2mQ7", "1234", "letmein"] {
            assert_eq!(masked(&expected.replace(MASK, secret)), expected, "{secret}");
        }
    }
    assert_eq!(masked("PASSWORD=a,b&c d\nUSER=me"), "PASSWORD=***\nUSER=me");
    assert_eq!(masked(r#"{"password": "a\"b\\", "cut"#), r#"{"password": "***", "cut"#);
}

#[test]
fn what_only_resembles_a_secret_is_left() {
    for text in [
        "abfss://train@acct.dfs.core.windows.net/train.py",
        "ssh://deploy@host/deploy",
        "http://host:8080?mail=me@example.org",
        "secret-0:2222,node-auth:2222",
        "TOKEN= python train.py",
        r#"{"token": "", "name": "worker", "cut"#,
        r#"{"num_token": 4096, "cut"#,
        "PWD=/root",
        "SECRET_SERVICE_PORT=8200",
    ] {
        assert_eq!(masked(text), text);
    }
}

#[test]
fn a_token_in_place_of_a_urls_user_is_masked() {
    assert_eq!(masked("https://tk_4f9a0c77e1B2d3C4e5F6@git/repo"), "https://***@git/repo");
}

#[test]
fn a_value_is_known_in_the_forms_that_programs_give_it() {
    for (value, printed) in [
        ("k9Xw2mQ7\r\n", "k9Xw2mQ7"),
        ("\"k9Xw2mQ7\"", "k9Xw2mQ7"),
        ("Bearer k9Xw2mQ7", "k9Xw2mQ7"),
        ("-- key --\nk9Xw2mQ7\n-- end --", "k9Xw2mQ7"),
        (r#"a'b"c\d"#, r#"a\'b"c\\d"#),
        (r#"a'b"c\d"#, r#"a'\''b"c\d"#),
        ("pässw0rd", r"p\xc3\xa4ssw0rd"),
        ("pässw0rd", r"p\xe4ssw0rd"),
        ("pässw0rd", r"p\\u00e4ssw0rd"),
        ("p@ss/w0rd", "p%40ss%2Fw0rd"),
    ] {
        assert_eq!(knowing(value).mask(&format!("got <{printed}>")), "got <***>", "{value}");
    }
    assert_eq!(
        knowing("BEGIN\nk9Xw2mQ7\nfinis").mask(r"'BEGIN\nk9Xw2mQ7\nfinis'"),
        r"'***\n***\n***'"
    );
    assert_eq!(masked("db://me:p%40ssw0rd@db p@ssw0rd"), "db://me:***@db ***");
}

#[test]
fn secrets_that_overlap_leave_nothing_of_either() {
    let mut secrets = knowing("abc123def");
    secrets.learn("TOKEN", "def456ghi");
    secrets.learn("TOKEN", "c123de");
    assert_eq!(secrets.mask("<abc123def456ghi>"), "<***>");
}

#[test]
fn a_common_word_or_number_is_masked_only_where_it_stands_alone() {
    let (number, word) = (knowing("1234"), knowing("worker"));
    for text in
        ["12345", "node:1234", "--steps 1234", "/job/1234/out", "0.1234", r#""index": 1234"#]
    {
        assert_eq!(number.mask(text), text);
    }
    for text in ["worker-0", "worker:22", "me@worker", "/home/worker", "worker.py", "worker[1-2]"] {
        assert_eq!(word.mask(text), text);
    }
    let task = r#"{"worker": [], "type": "worker"}"#;
    assert_eq!(word.mask(task), task);
    assert_eq!(number.mask_variable("SLURM_NTASKS", "1234"), "1234");
    assert_eq!(word.mask_variable("MASTER_ADDR", "worker"), "worker");

    assert_eq!(number.mask("ValueError: 1234"), "ValueError: ***");
    assert_eq!(word.mask("curl -u me:worker"), "curl -u me:***");
    assert_eq!(word.mask_variable("COPY", "worker"), "***");
    assert_eq!(
        masked("db://postgres:postgres@postgres/postgres"),
        "db://postgres:***@postgres/postgres"
    );
}

#[test]
fn a_secret_that_the_job_needs_is_masked_only_under_its_name() {
    let mut secrets = knowing("node01");
    secrets.learn("TOKEN", "1234");
    secrets.learn("CREDENTIALS", "/opt/job");
    secrets.spare(["node01.cluster", "12345"]);
    assert_eq!(
        secrets.mask("node01 password=node01 1234 /opt/job/train.py"),
        "node01 password=*** *** /opt/job/train.py"
    );
}

proptest! {
    #[test]
    fn a_secret_of_any_length_is_masked_whole(secret in "Z[0-9][A-Z0-9é'\"\\\\/@]{4,200}Z") {
        let secrets = knowing(&secret);
        prop_assert_eq!(secrets.mask(&format!("<{secret}>")).into_owned(), "<***>");
        prop_assert_eq!(secrets.mask(&json!([secret]).to_string()).into_owned(), r#"["***"]"#);
    }

    #[test]
    fn a_secret_that_a_plugin_has_cut_is_masked_up_to_the_cut(secret in "[A-Z0-9]{100}", kept in 4..100_usize) {
        let shown = knowing(&secret).mask(&format!("it is `{}…`", &secret[..kept])).into_owned();
        let rest = shown.trim_start_matches("it is `***").trim_end_matches("…`");
        prop_assert!(rest.len() < SHORTEST_SECRET, "{shown}");
    }

    #[test]
    fn json_that_is_cut_off_anywhere_after_a_secret_hides_it(
        secret in "Z[0-9][A-Z0-9\"\\\\ ,]{4,12}Z", lost in 1..12_usize,
    ) {
        let whole = json!({"api_key": secret, "lr": "0.1"}).to_string();
        let rest = r#"{"api_key":"***","lr":"0.1"}"#;
        prop_assert_eq!(masked(&whole[..whole.len() - lost]), &rest[..rest.len() - lost]);
    }

    #[test]
    fn text_without_a_secrets_name_is_never_changed(text in r#"(host|--lr|a://|[=:, "'\\é\n{;0-9]){0,24}"#) {
        prop_assert_eq!(masked(&text), text);
    }

    #[test]
    fn no_text_is_too_odd_to_search(text in r#"(token|--pass|a://|Bearer |abcd|[=:, "'\\é\n@%;]){0,24}"#) {
        let shown = masked(&text);
        prop_assert!(shown == text || shown.contains(MASK));
    }
}
