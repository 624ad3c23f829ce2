mod channel;
mod message;
mod subject;
mod version_1;

use subject::Subject;
