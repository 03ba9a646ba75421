//! In each case `«…»` marks what must be masked. All else must stay.

use super::scan::mask_source;
use super::{mask, mask_command};

/// The text as it is given, and as it should be shown.
fn sides(case: &str) -> (String, String) {
    let parts = case.split(['«', '»']).enumerate();
    let shown = parts.map(|(at, it)| if at % 2 == 1 { "***" } else { it });
    (case.replace(['«', '»'], ""), shown.collect())
}

#[track_caller]
fn check(cases: &str, mask: impl Fn(&str) -> String) {
    let mut faults = Vec::new();
    for (given, shown) in cases.lines().map(|it| sides(it.trim())) {
        let results = [mask(&given), mask(&shown)];
        faults.extend(
            results
                .into_iter()
                .find(|it| *it != shown)
                .map(|it| (shown, it)),
        );
    }
    assert!(faults.is_empty(), "(wanted, got): {faults:#?}");
}

/// `¦` parts the words.
fn command(line: &str) -> String {
    let mut words: Vec<_> = line.split('¦').map(String::from).collect();
    mask_command(&mut words);
    words.join("¦")
}

const COMMANDS: &str = "app --password=«hunter2» --steps 5
    app --api-key «abc» -n 4 --password «-x1y2z3» --passwd «1234» input.dat
    mpirun -x API_TOKEN=«123456» -x OMP_NUM_THREADS=4 -x HF_TOKEN ./app
    mpiexec -genv DB_PASS «swordfish» -env N 3 --mca my_secret «x» ./app
    env PGPASSWORD=«x» AWS_SECRET_ACCESS_KEY=«/a+B» SECRET_KEY_BASE=«x» WANDB_KEY=«abc» app
    srun --export=A=1,TOKEN=«abc»,B=2 --export A_TOKEN=«abc»,B=2 app
    app --token «s3cr3t» --key=«hunter2» --accessToken=«1» -Ddb.password=«x» password2=«y»
    app postgres://carol:«hunter2»@db:5432/runs --in=s3://id:«p@ss:w»@bucket/a@b
    app https://carol:«a/b»@host/x redis://:«pw»@host https://carol:«cut…»
    app https://«0123456789abcdef0123456789»@host/repo carol:«hunter2»@db
    app https://host/data?n=1&access_token=«abc»&sig=«a%2Fb»&page=2
    app --db=Server=x;Uid=carol;Pwd=«abc»;Port=1
    app «ghp_0123456789abcdefABCDEF0123» --id=«AKIAIOSFODNN7EXAMPLE»
    sshpass -p «hunter2» ssh node; curl -u carol:«hunter2» host
    app --with-password=«x» --use-api-key=«x» --use_auth_token=«x» --use-password=no --use-token a1
    env GITHUB_TOKEN_RO=«abc» API_TOKENS=«abc» DBPASS=«abc» app --api-keys=«a» --passwords=«a»
    mysql -u carol -p«hunter2» runs; curl -ucarol:«hunter2» host
    srun -pdebug --signal=B:USR1@60 python3 -u run.py:main --key Temperature --sig 1e-100 --pat *.nc
    app --tokens 512 --keyframes 10 --max-tokens=100000 --tokenizer bert --token 3 --token=42
    app --key name --sort-key=x1 --pass 2 --passes=3 --bypass x1 --monkey=a1 --keys a1,b2
    app --sig 0.0000125 --key server.key --api-token-limit 100000 --key-frames a1
    app --password-file /etc/pw --token ./token.txt --no-password in.dat --password --verbose
    app --eos-token </s> --author=Carol --auth none --secret-name db1 PWD=/a/B SSH_AUTH_SOCK=/tmp/A
    app https://host:8080/a@b ssh://git@host/repo carol@host:dir http://[::1]:80/ tcp://a:1,b:2
    app /data/key=A1/part secret.txt password hf_energy_of_water_2024.dat image:1.2@sha256:ab
    docker run -u 1000:1000 -p 80:80 image --password=$PASSWORD --token=${A_TOKEN} --password=";

#[test]
fn a_command_is_masked_alike_as_words_and_as_a_script() {
    check(&COMMANDS.replace("; ", " "), |line| {
        command(&line.replace(' ', "¦")).replace('¦', " ")
    });
    check(COMMANDS, |line| {
        command(&format!("sh¦-c¦{line}")).replace("sh¦-c¦", "")
    });
}

#[test]
fn a_word_that_is_a_value_is_masked_whole() {
    let cases = r#"app¦--password=«two words,b=c'd»¦--secret¦«a "b" c»¦next
        env¦TOKEN=«a b»¦app
        bash¦-lc¦TOKEN=«abc» mpiexec ./app --password '«a b»'; echo done
        sbatch¦--wrap=app --api-key=«"a \" b"» && ls
        curl¦-H¦Authorization: Bearer «abc»¦-H¦X-Api-Key: «abc»¦-H¦PRIVATE-TOKEN: «abc»
        app¦--config¦{"user": "carol", "password": "«a b»","token":"«abc»", "key": "name"}
        app¦«-----BEGIN RSA PRIVATE KEY----- abc def»¦next"#;
    check(cases, command);
}

#[test]
fn a_text_is_masked_within_any_quotes() {
    let cases = r#"ssh node "app --password=«abc»" && ssh node 'TOKEN=«abc»' ls
        sh -c "app --password=«\"a b\"» next"
        app --password=«'it'\''s a'» --password=«$(echo a b)» --password=«a\ b» --password=«a;b» x
        run(['app', '--password', '«abc»', '--n', '3'])
        cannot run "TOKEN=«abc»": No such file
        host a gave no usable answer (wrapper: TOKEN=«abc»)
        carol@node: Permission denied (publickey,password).
        Host key verification failed: no key: none at secret.c:12 in secret::run
        Logging in must need no password or token at all"#;
    check(cases, mask);
}

#[test]
fn in_source_code_only_strings_are_masked() {
    let cases = r#"const char password[16] = "«hunter2»"; // see https://a:«b»@host
        #define API_KEY "«abc»"
        setenv("API_TOKEN", "«abc»", 1); os.environ['DB_PASS'] = '«abc»'
        connect(user="carol", token="«abc»", url="mysql://carol:«abc»@db")
        system("fetch --password=«abc» x");
        int token = rank + 1, password=read(); token=next; // the rank's token
        printf("got token=%d\n", token);
        printf("token=%d, password: %s", token, password);
        MPI_Info_set(info, key, "true1"); if (token == "end") key = "a1";"#;
    check(cases, mask_source);
}

#[test]
fn any_mixture_of_the_syntax_is_masked_without_a_panic() {
    let pieces = "password|--token|key|=|:|://|@|'|\"|\\| |\u{2003}|é|…|,|$(|${|)|-u|/|a|Bearer|\n";
    let pieces: Vec<_> = pieces.split('|').collect();
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..20_000 {
        let count = if round % 500 == 0 { 900 } else { 10 };
        let text: String = (0..count)
            .map(|_| pieces[random.usize(..pieces.len())])
            .collect();
        for masked in [mask(&text), mask_source(&text), command(&text)] {
            assert!(masked == text || masked.contains("***"), "{text:?}");
        }
    }
}
