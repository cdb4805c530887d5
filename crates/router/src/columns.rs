//! Which column plays which role.

use std::collections::BTreeMap;

use outbox_event::Column;

use crate::MissingColumn;

/// `smallint`, `integer` and `bigint`.
const INTEGER_OIDS: [u32; 3] = [21, 23, 20];

/// Explicit mappings. A role without one is found by its usual names.
#[derive(Clone, Debug, Default)]
pub struct ColumnNames {
    pub id: Option<String>,
    pub aggregate_type: Option<String>,
    pub aggregate_id: Option<String>,
    pub event_type: Option<String>,
    pub payload: Option<String>,
    pub headers: Option<String>,
    pub schema_version: Option<String>,
    pub aggregate_version: Option<String>,
    pub order: Option<String>,
    pub published_at: Option<String>,
    /// A role without a mapping has no column.
    pub is_fixed: bool,
}

/// The name of each role's column, by the role's flag.
pub type RoleNames = BTreeMap<String, String>;

impl ColumnNames {
    /// Settles each role for good, so that a column which is added later changes none. These mappings come
    /// first, and then those that were `recorded`. Only a first run, which has none, tries the usual names.
    pub fn fix(
        &self,
        recorded: Option<&RoleNames>,
        shape: &[Column],
    ) -> Result<Self, MissingColumn> {
        check_mappings(self, shape)?;
        let (found, mut fixed) = (Roles::find(self, shape), self.clone());
        for role in ROLES {
            let column = match (recorded, (role.mapped)(self)) {
                (Some(recorded), None) => {
                    let name = recorded.get(role.flag);
                    if let Some(name) = name {
                        role.refuse_stand_in(name, shape)?;
                    }
                    *(role.mapping)(&mut fixed) = name.cloned();
                    continue;
                }
                (Some(_), Some(_)) => role.find(self, shape),
                (None, _) => (role.found)(found.as_ref().map_err(Clone::clone)?),
            };
            *(role.mapping)(&mut fixed) = column.map(|index| shape[index].name.clone());
        }
        fixed.is_fixed = true;
        Ok(fixed)
    }

    pub fn by_flag(&self) -> RoleNames {
        let named = |role: Role| Some((role.flag.into(), (role.mapped)(self)?.into()));
        ROLES.into_iter().filter_map(named).collect()
    }

    /// The flags of the roles that have no column, each with a column that has the role's usual name.
    pub fn unused<'s>(&self, shape: &'s [Column]) -> Vec<(&'static str, &'s str)> {
        let unused = |role: Role| {
            let column = find_column(shape, role.usual_names)?;
            let has_none = role.find(self, shape).is_none();
            has_none.then_some((role.flag, shape[column].name.as_str()))
        };
        ROLES.into_iter().filter_map(unused).collect()
    }
}

/// Indexes into one shape.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Roles {
    pub id: usize,
    pub payload: usize,
    pub aggregate_type: Option<usize>,
    pub aggregate_id: Option<usize>,
    pub event_type: Option<usize>,
    pub headers: Option<usize>,
    pub schema_version: Option<usize>,
    pub aggregate_version: Option<usize>,
    /// The mapped column, else `seq`, else an integer `id`, else `created_at`.
    pub order: Option<usize>,
    pub created_at: Option<usize>,
    pub published_at: Option<usize>,
}

impl Roles {
    pub(crate) fn find(names: &ColumnNames, shape: &[Column]) -> Result<Self, MissingColumn> {
        let created_at = find_column(shape, &["created_at"]);
        let integer_id = find_column(shape, &["id"])
            .filter(|&index| INTEGER_OIDS.contains(&shape[index].type_oid));
        let usual_order = integer_id.or(created_at).filter(|_| !names.is_fixed);
        Ok(Self {
            id: ID.require(names, shape)?,
            payload: PAYLOAD.require(names, shape)?,
            aggregate_type: AGGREGATE_TYPE.find(names, shape),
            aggregate_id: AGGREGATE_ID.find(names, shape),
            event_type: EVENT_TYPE.find(names, shape),
            headers: HEADERS.find(names, shape),
            schema_version: SCHEMA_VERSION.find(names, shape),
            aggregate_version: AGGREGATE_VERSION.find(names, shape),
            order: ORDER.find(names, shape).or(usual_order),
            created_at,
            published_at: PUBLISHED_AT.find(names, shape),
        })
    }
}

pub(crate) struct Role {
    label: &'static str,
    flag: &'static str,
    pub usual_names: &'static [&'static str],
    mapped: fn(&ColumnNames) -> Option<&str>,
    mapping: fn(&mut ColumnNames) -> &mut Option<String>,
    found: fn(&Roles) -> Option<usize>,
}

pub(crate) const ID: Role = Role {
    label: "the event id",
    flag: "--id-column",
    usual_names: &["event_id", "id"],
    mapped: |names| names.id.as_deref(),
    mapping: |names| &mut names.id,
    found: |roles| Some(roles.id),
};
pub(crate) const AGGREGATE_TYPE: Role = Role {
    label: "the aggregate type",
    flag: "--aggregate-type-column",
    usual_names: &["aggregate_type", "aggregatetype"],
    mapped: |names| names.aggregate_type.as_deref(),
    mapping: |names| &mut names.aggregate_type,
    found: |roles| roles.aggregate_type,
};
pub(crate) const AGGREGATE_ID: Role = Role {
    label: "the aggregate id",
    flag: "--aggregate-id-column",
    usual_names: &["aggregate_id", "aggregateid"],
    mapped: |names| names.aggregate_id.as_deref(),
    mapping: |names| &mut names.aggregate_id,
    found: |roles| roles.aggregate_id,
};
pub(crate) const EVENT_TYPE: Role = Role {
    label: "the event type",
    flag: "--event-type-column",
    usual_names: &["event_type", "type", "message_type"],
    mapped: |names| names.event_type.as_deref(),
    mapping: |names| &mut names.event_type,
    found: |roles| roles.event_type,
};
const PAYLOAD: Role = Role {
    label: "the payload",
    flag: "--payload-column",
    usual_names: &["payload"],
    mapped: |names| names.payload.as_deref(),
    mapping: |names| &mut names.payload,
    found: |roles| Some(roles.payload),
};
const HEADERS: Role = Role {
    label: "extra headers",
    flag: "--headers-column",
    usual_names: &["headers"],
    mapped: |names| names.headers.as_deref(),
    mapping: |names| &mut names.headers,
    found: |roles| roles.headers,
};
const SCHEMA_VERSION: Role = Role {
    label: "the schema version",
    flag: "--schema-version-column",
    usual_names: &["schema_version"],
    mapped: |names| names.schema_version.as_deref(),
    mapping: |names| &mut names.schema_version,
    found: |roles| roles.schema_version,
};
const AGGREGATE_VERSION: Role = Role {
    label: "the aggregate's version",
    flag: "--aggregate-version-column",
    usual_names: &["aggregate_version"],
    mapped: |names| names.aggregate_version.as_deref(),
    mapping: |names| &mut names.aggregate_version,
    found: |roles| roles.aggregate_version,
};
const ORDER: Role = Role {
    label: "the order of rows",
    flag: "--order-column",
    usual_names: &["seq"],
    mapped: |names| names.order.as_deref(),
    mapping: |names| &mut names.order,
    found: |roles| roles.order,
};
const PUBLISHED_AT: Role = Role {
    label: "the published mark",
    flag: "--published-at-column",
    usual_names: &["published_at"],
    mapped: |names| names.published_at.as_deref(),
    mapping: |names| &mut names.published_at,
    found: |roles| roles.published_at,
};
const ROLES: [Role; 10] = [
    ID,
    AGGREGATE_TYPE,
    AGGREGATE_ID,
    EVENT_TYPE,
    PAYLOAD,
    HEADERS,
    SCHEMA_VERSION,
    AGGREGATE_VERSION,
    ORDER,
    PUBLISHED_AT,
];

impl Role {
    /// A mapped column that is absent gives way to the usual names, because the WAL may hold rows
    /// from the other side of a rename.
    pub fn find(&self, names: &ColumnNames, shape: &[Column]) -> Option<usize> {
        match (self.mapped)(names) {
            None if names.is_fixed => None,
            mapped => (mapped.and_then(|name| find_column(shape, &[name])))
                .or_else(|| find_column(shape, self.usual_names)),
        }
    }

    /// Fails if the recorded column is gone, and another would take its role unasked.
    fn refuse_stand_in(&self, recorded: &str, shape: &[Column]) -> Result<(), MissingColumn> {
        let is_gone = shape.iter().all(|column| column.name != recorded);
        match is_gone && find_column(shape, self.usual_names).is_some() {
            true => Err(MissingColumn::new(
                self.label,
                self.flag,
                &[recorded],
                shape,
            )),
            false => Ok(()),
        }
    }

    pub fn require(&self, names: &ColumnNames, shape: &[Column]) -> Result<usize, MissingColumn> {
        self.find(names, shape).ok_or_else(|| {
            let mut tried = Vec::from_iter((self.mapped)(names));
            tried.extend(self.usual_names);
            tried.dedup();
            MissingColumn::new(self.label, self.flag, &tried, shape)
        })
    }
}

/// Today's table gets no fallback: a mapping that it lacks is a mistake in the settings.
pub(crate) fn check_mappings(names: &ColumnNames, shape: &[Column]) -> Result<(), MissingColumn> {
    for role in ROLES {
        if let Some(name) = (role.mapped)(names)
            && find_column(shape, &[name]).is_none()
        {
            return Err(MissingColumn::new(role.label, role.flag, &[name], shape));
        }
    }
    Ok(())
}

/// The first of `names` that is present in any spelling. An exact spelling beats the others.
pub(crate) fn find_column(shape: &[Column], names: &[&str]) -> Option<usize> {
    let position = |name: &str| shape.iter().position(|column| column.name == name);
    names.iter().find_map(|wanted| {
        let loose = shape.iter().position(|c| alike(&c.name, wanted))?;
        let mut spellings = names.iter().filter(|name| alike(name, wanted));
        spellings.find_map(|name| position(name)).or(Some(loose))
    })
}

/// `aggregate_id`, `aggregateId` and `"AggregateID"` are one name.
fn alike(a: &str, b: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = char> {
        name.chars()
            .filter(|c| !matches!(c, '_' | '"'))
            .flat_map(char::to_lowercase)
    }
    letters(a).eq(letters(b))
}
