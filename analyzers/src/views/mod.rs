pub mod diagnosis;
pub mod groups;
pub mod overview;
pub mod traffic;
pub mod tree;
