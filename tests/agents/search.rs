//! Thousands of tools, few of them in the context.

use outlast::search::{Document, rank};

use super::*;
use crate::support::assert_contains;

fn best(query: &str, texts: &[&str]) -> Vec<usize> {
    rank(query, &Vec::from_iter(texts.iter().map(|text| Document::default().with(1.0, text))), 5)
}

#[test]
fn identifiers_and_every_script_are_found() {
    let texts = [
        "createGitHubIssue in crm.find_all/v2",
        "Host db-07 is the primary; what's due?",
        "Отправить письмо клиенту",
        "查询订单状态",
        "状况和订阅",
        "メールを送信します",
        "ส่งอีเมลถึงลูกค้า",
        "Ｒéservation d'hôtel",
        "إرسال فاتورة",
        "Lists queries",
        "주문 상태를 조회",
        "ग्राहक को ईमेल भेजें",
    ];
    let queries = [
        ("issue", 0),
        ("GitHub", 0),
        ("find", 0),
        ("V2", 0),
        ("db-07", 1),
        ("what's due?", 1),
        ("ПИСЬМ", 2),
        ("订单", 3),
        ("送信", 5),
        ("メール", 5),
        ("อีเมล", 6),
        ("reservation hotel", 7),
        ("فاتورة", 8),
        ("query", 9),
        ("상태", 10),
        ("ईमेल", 11),
    ];
    for (query, expected) in queries {
        assert_eq!(best(query, &texts).first(), Some(&expected), "{query}");
    }
    assert!(["", " ", "*", "\"(", "isue"].iter().all(|query| best(query, &texts).is_empty()));
}

#[test]
fn other_forms_of_a_word_are_found_even_if_its_stem_is_spelt_differently() {
    let texts = ["dying plants", "a possibility", "clear skies", "relational data", "dense dust"];
    for (expected, query) in ["died", "possible", "sky", "relates"].into_iter().enumerate() {
        assert_eq!(best(query, &texts), [expected], "{query}");
    }
}

fn search(query: &str) -> (&'static str, Value) {
    ("searchTools", json!({ "query": query }))
}

fn matches(result: &str) -> Vec<String> {
    let result: Value = serde_json::from_str(result).unwrap();
    result["matches"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["name"].as_str().unwrap().into())
        .collect()
}

#[tokio::test]
async fn a_name_counts_most_then_the_provider_the_description_and_the_parameters() {
    let tool = |name: &str, description: &str| {
        Tool::new(name, description, async |_, Nothing {}| Ok(())).deferred()
    };
    let tools = [
        slow("aParameter").deferred(),
        tool("bDescription", "Amount"),
        tool("cProvider", "").provider("amount"),
        tool("eAmount", ""),
        tool("dAmount", ""),
        tool("Amounts", "amounts amount").provider("amounts"),
        tool("AMOUNT", ""),
    ];
    let model = Script::new()
        .calls_all([search("amount"), search("description parameter provider amount")])
        .says("Done.");
    answer(agent(&model).tools(tools)).await;
    assert_eq!(
        matches(model.last_request().results()[0]),
        ["AMOUNT", "Amounts", "dAmount", "eAmount", "cProvider"]
    );
    assert_eq!(
        matches(model.last_request().results()[1])[..3],
        ["cProvider", "bDescription", "aParameter"]
    );
}

#[tokio::test]
async fn found_tools_stay_for_the_turn_up_to_a_limit_and_keep_their_gates() {
    let many =
        (0..5_000).map(|number| slow(&format!("tool_{}_{}", number / 5, number % 5)).deferred());
    let paid = Effects::default();
    let model =
        Script::new().calls("pay", amount(1)).calls_all([search("pay")]).calls("pay", amount(2));
    let model = model
        .calls_all((990..999).map(|group| search(&group.to_string())))
        .says("Done.")
        .says("Again.");
    let mut world =
        World::new(agent(&model).tools(many).tools([pay(&paid).needs_approval().deferred()])).await;
    world.ask("Go").await;
    world.crash_and_restart().await;
    let approval = world.approval().await;
    world.approve(&approval).await;
    world.answer().await;
    world.ask("More").await;

    let requests = model.requests();
    assert_eq!(requests[0].tool_names(), ["readToolResult", "searchTools"]);
    assert_contains(requests[1].last(), "Load it with searchTools first");
    assert_eq!(requests[3].tool_names(), ["readToolResult", "searchTools", "pay"]);
    assert_eq!([4, 5].map(|step| requests[step].tools.len()), [42, 2]);
    assert_eq!(paid.all(), ["2"]);
}
