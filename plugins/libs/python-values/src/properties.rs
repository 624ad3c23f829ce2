//! Reading and writing, on generated values and text.

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::Index;

use crate::Value;

/// With keys in the order in which they are written, and no NaN, which equals nothing.
fn value() -> impl Strategy<Value = Value> {
    let text = || any::<Vec<char>>().prop_map(|letters| letters.iter().take(6).collect::<String>());
    let leaf = prop_oneof![
        Just(Value::None),
        any::<bool>().prop_map(Value::Bool),
        "0|-?[1-9][0-9]{0,30}".prop_map(Value::Int),
        any::<u64>()
            .prop_map(f64::from_bits)
            .prop_filter("NaN", |it| !it.is_nan())
            .prop_map(Value::Float),
        text().prop_map(Value::Str),
    ];
    leaf.prop_recursive(3, 16, 4, move |inner| {
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(Value::List),
            btree_map(text(), inner, 0..4).prop_map(Value::dict),
        ]
    })
}

proptest! {
    #[test]
    fn a_value_is_read_as_it_was_written(value in value()) {
        prop_assert_eq!(value.dumps().to_string().parse(), Ok(value.clone()));
        prop_assert_eq!(value.json().to_string().parse(), Ok(value));
    }

    #[test]
    fn a_list_that_is_cut_short_is_refused(value in value(), end: Index) {
        let text = Value::List(vec![value]).json().to_string();
        prop_assert!(text[..end.index(text.len())].parse::<Value>().is_err());
    }

    #[test]
    fn damaged_text_is_refused_or_gives_a_value_that_can_be_written(
        value in value(), at: Index, damage in r#"[\[\]{}",:\\u0-9eE.é-]{1,3}"#,
    ) {
        let mut text = value.json().to_string();
        text.insert_str(at.index(text.len() + 1), &damage);
        if let Ok(json) = text.parse::<Value>().map(|value| value.json().to_string()) {
            prop_assert_eq!(json.parse::<Value>().unwrap().json().to_string(), json);
        }
    }
}
