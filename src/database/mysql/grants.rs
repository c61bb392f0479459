//! Reads the lines of `SHOW GRANTS`.

use wildmatch::WildMatchPattern;

/// True if the line gives one of the `rights`, on the whole server or on the `database`.
pub fn gives(line: &str, rights: &[&str], database: Option<&str>) -> bool {
    let line = line.replace(['\\', '"', '`'], "");
    let Some((listed, rest)) = line.split_once(" ON ") else { return false };
    let Some(listed) = listed.strip_prefix("GRANT ") else { return false };
    let Some((target, _)) = rest.split_once(".* ") else { return false };
    let is_named = |database| WildMatchPattern::<'%', '_'>::new(target).matches(database);
    let is_wanted = |right: &str| right == "ALL PRIVILEGES" || rights.contains(&right);
    (target == "*" || database.is_some_and(is_named)) && listed.split(", ").any(is_wanted)
}

#[cfg(test)]
mod tests {
    use super::gives;

    #[test]
    fn a_right_counts_by_its_whole_name_and_a_database_by_its_pattern() {
        let slave = |line| gives(line, &["REPLICATION SLAVE"], None);
        assert!(slave("GRANT SELECT, REPLICATION SLAVE ON *.* TO `a`@`%`"));
        assert!(!slave("GRANT REPLICATION SLAVE ADMIN ON *.* TO `a`@`%`"));
        assert!(!slave("GRANT ALL PRIVILEGES ON `%`.* TO `a`@`%`"));
        let on_shop = |line| gives(line, &["REFERENCES"], Some("shop"));
        assert!(on_shop("GRANT ALL PRIVILEGES ON `sh%`.* TO `a`@`%`"));
        assert!(!on_shop("GRANT REFERENCES ON `shop`.`albums` TO `a`@`%`"));
    }
}
