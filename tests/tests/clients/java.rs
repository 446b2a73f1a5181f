//! Maven and Gradle, whose JVMs ignore proxy variables and have a trust store of their own.

use outgate_tests::{Lab, Origin};

use crate::site::{User, files, host, writes};

/// Serves one library, and the deploy plugin from Debian's repository.
fn repository(lab: &Lab) -> Origin {
    let origin = host(lab, "maven.test", 443);
    lab.write("maven.test/com/example/greet/1.0/greet-1.0.jar", "classes");
    let pom = "<project><modelVersion>4.0.0</modelVersion><groupId>com.example</groupId>\
               <artifactId>greet</artifactId><version>1.0</version></project>";
    lab.write("maven.test/com/example/greet/1.0/greet-1.0.pom", pom);
    let root = lab.path("maven.test");
    origin.on(move |request| match files(&root, request) {
        response if response.status == 404 => files("/usr/share/maven-repo".as_ref(), request),
        response => response,
    });
    origin
}

#[test]
fn maven_downloads_its_plugin_but_deploys_only_with_publish_access() {
    let lab = Lab::new();
    let origin = repository(&lab);
    let mirror = "<mirror><id>mock</id><mirrorOf>*</mirrorOf><url>https://maven.test/</url></mirror>";
    let local = "<localRepository>${env.HOME}/local</localRepository>";
    lab.write("settings.xml", format!("<settings>{local}<mirrors>{mirror}</mirrors></settings>"));
    lab.write("app.jar", "classes");
    let user = User::allowed(&lab, &[origin.rule("preset: maven")]);
    let deploy = "version=$(ls /usr/share/maven-repo/org/apache/maven/plugins/maven-deploy-plugin | sort -V | tail -1)
        mvn -B -q -gs settings.xml -s settings.xml org.apache.maven.plugins:maven-deploy-plugin:$version:deploy-file \
        -Durl=https://maven.test/ -Dfile=app.jar -DgroupId=com.example -DartifactId=app -Dversion=1.0";

    user.is_refused(deploy, "PUT");
    assert!(lab.path("local/org/apache/maven/plugins/maven-deploy-plugin").is_dir());
    assert!(origin.seen().iter().any(|line| line.contains("maven-deploy-plugin") && line.ends_with(".jar")));
    assert!(writes(&origin).is_empty());

    user.allow_instead(&[origin.rule("preset: maven, access: publish")]);
    user.succeeds(deploy);
    assert!(writes(&origin).contains(&"PUT /com/example/app/1.0/app-1.0.jar".into()));
}

#[test]
fn gradle_downloads_a_dependency() {
    let lab = Lab::new();
    let origin = repository(&lab);
    lab.write("app/settings.gradle", "");
    lab.write(
        "app/build.gradle",
        "repositories { maven { url = 'https://maven.test/' } }
         configurations { wanted }
         dependencies { wanted 'com.example:greet:1.0' }
         tasks.register('fetch', Copy) { from configurations.wanted; into 'jars' }",
    );
    let user = User::allowed(&lab, &[origin.rule("preset: maven")]);

    user.succeeds("cd app; gradle --no-daemon --gradle-user-home ~/.gradle -q fetch");

    assert_eq!(lab.read("app/jars/greet-1.0.jar"), "classes");
}
