//! Designs as Rust, for `judge.rs`.

use std::fmt::Write as _;

use super::design::{Design, Fields, Scalar, Tagging};

pub(super) fn program(families: &[Vec<Design>]) -> String {
    let (mut text, mut lists) = (String::new(), String::new());
    for (family, designs) in families.iter().enumerate() {
        lists += "vec![";
        for (member, design) in designs.iter().enumerate() {
            let mut module = Module::default();
            module.of(design, true);
            let Module { items, shown, .. } = module;
            let _ = writeln!(text, "mod m{family}_{member} {{ use super::*;\n{shown}\n{items}}}");
            let _ = write!(lists, "Candidate::of::<m{family}_{member}::T0>({shown:?}), ");
        }
        lists += "],\n";
    }
    format!("{text}fn main() {{ judge(vec![{lists}]) }}")
}

#[derive(Default)]
struct Module {
    /// The types, which a report shows, and what judges them.
    shown: String,
    items: String,
    types: usize,
}

/// The fields of a struct or a variant: as declared, as made, as a pattern, and as they add to a meaning.
#[derive(Default)]
struct Parts([String; 4]);

fn scalar(scalar: Scalar) -> &'static str {
    match scalar {
        Scalar::Bool => "bool",
        Scalar::U8 => "u8",
        Scalar::U32 => "u32",
        Scalar::I64 => "i64",
        Scalar::U128 => "u128",
        Scalar::F64 => "f64",
        Scalar::Text => "String",
        Scalar::Millis => "Length<1000>",
        Scalar::Micros => "Length<1>",
    }
}

impl Module {
    /// Declares it, and gives its name.
    fn of(&mut self, design: &Design, is_event: bool) -> String {
        let (name, bodies) = match design {
            Design::Scalar(own) => return scalar(*own).into(),
            Design::Option(inner) => return format!("Option<{}>", self.of(inner, false)),
            Design::List(inner) => return format!("Vec<{}>", self.of(inner, false)),
            Design::Map(key, inner) => {
                return format!("BTreeMap<{}, {}>", scalar(*key), self.of(inner, false));
            }
            Design::Struct(fields) => (format!("T{}", self.types), vec![(String::new(), fields)]),
            Design::Enum(_, all) => (
                format!("T{}", self.types),
                all.iter().map(|(id, fields)| (format!("V{id}"), fields)).collect(),
            ),
        };
        self.types += 1;
        let (mut declared, mut made, mut meant) = (String::new(), String::new(), String::new());
        let is_closed = bodies[0].1.is_closed
            && bodies.iter().all(|(_, fields)| fields.all.iter().all(|field| !field.is_flattened));
        for (number, (variant, fields)) in bodies.iter().enumerate() {
            let Parts([fields, values, pattern, meanings]) =
                self.fields(fields, matches!(design, Design::Enum(Tagging::Internal, _)));
            let path = if variant.is_empty() { "Self".into() } else { format!("Self::{variant}") };
            let _ =
                write!(declared, "{variant} {{ {fields} }}{}", if variant.is_empty() { "" } else { ", " });
            let _ = write!(made, "{number} => {path} {{ {values} }}, ");
            let _ = write!(
                meant,
                "{path} {{ {pattern} }} => {{ out.insert(at.into(), {variant:?}.into()); {meanings} }} "
            );
        }
        let (keyword, tagging, declared) = match design {
            Design::Enum(tagging, _) => {
                let attribute = match tagging {
                    Tagging::External => "",
                    Tagging::Internal => "#[serde(tag = \"t\")]",
                    Tagging::Adjacent => "#[serde(tag = \"t\", content = \"c\")]",
                    Tagging::Untagged => "#[serde(untagged)]",
                };
                ("enum", attribute, format!("{{ {declared} }}"))
            }
            _ => ("struct", "", declared),
        };
        let closed = if is_closed { "#[serde(deny_unknown_fields)]" } else { "" };
        let event =
            if is_event { "#[derive(EventSchema)] #[event(event_type = \"x\", version = 1)]" } else { "" };
        let _ = writeln!(
            self.shown,
            "#[derive(Debug, Serialize, Deserialize, JsonSchema)] {event} {tagging} {closed}\npub {keyword} {name} {declared}"
        );
        let _ = writeln!(
            self.items,
            "impl Sample for {name} {{
                fn make(dice: &mut Dice) -> Self {{ match dice.roll({}) {{ {made} _ => unreachable!() }} }}
                fn mean(&self, at: &str, out: &mut Meaning) {{ match self {{ {meant} }} }}
            }}",
            bodies.len()
        );
        name
    }

    fn fields(&mut self, fields: &Fields, has_tag: bool) -> Parts {
        let mut parts = Parts::default();
        // No name comes twice in one object.
        let mut taken =
            Vec::from_iter(fields.all.iter().map(|field| field.wire_name).chain(has_tag.then_some("t")));
        for field in &fields.all {
            let (id, ty, mut attributes) = (field.id, self.of(&field.design, false), Vec::new());
            let brought = field
                .design
                .flattened_names()
                .filter(|names| field.is_flattened && names.iter().all(|name| !taken.contains(name)));
            if let Some(names) = brought {
                taken.extend(names);
                attributes.push("flatten".into());
            } else {
                let name = if fields.is_camel_case {
                    field.wire_name.replace("_f", "F").replace("_h", "H")
                } else {
                    field.wire_name.into()
                };
                // The default of a struct or an enum would change with each change to it.
                let is_simple = matches!(&field.design, Design::Scalar(_))
                    || ty.starts_with("Option") && !ty.contains("<T");
                attributes.push(format!("rename = {name:?}"));
                attributes.extend(
                    field
                        .default
                        .filter(|_| is_simple)
                        .map(|nth| format!("default = \"nth::<{nth}, {ty}>\"")),
                );
                attributes.extend(
                    field
                        .skipped
                        .filter(|_| is_simple)
                        .map(|nth| format!("skip_serializing_if = \"is_nth::<{nth}, {ty}>\"")),
                );
            }
            let Parts([declared, made, pattern, meant]) = &mut parts;
            let _ = write!(declared, "#[serde({})] f{id}: {ty}, ", attributes.join(", "));
            let _ = write!(made, "f{id}: Sample::make(dice), ");
            let _ = write!(pattern, "f{id}, ");
            let _ = write!(meant, "f{id}.mean(&format!(\"{{at}}.f{id}\"), out); ");
        }
        parts
    }
}
